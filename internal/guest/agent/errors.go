package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"syscall"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire"
)

func failf(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, errors.New(validText(fmt.Sprintf(format, args...))))
}

// validText makes a name fit for a protobuf string. File names need not be UTF-8.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// pathError reports a failed system call on path.
func pathError(path string, err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return failf(connect.CodeNotFound, "path %q does not exist", path)
	case !ok:
		return failf(connect.CodeInternal, "%q: %v", path, err)
	}
	switch errno { // the rest are faults of the request
	case syscall.ENOSPC, syscall.EDQUOT:
		return failf(wire.CodeNoSpace, "not enough disk space for %q: delete files, or use a sandbox with a larger disk", path)
	case syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM:
		return failf(connect.CodeResourceExhausted, "%q: %v", path, errno)
	case syscall.EIO:
		return failf(connect.CodeInternal, "%q: %v", path, errno)
	}
	return failf(connect.CodeInvalidArgument, "%q: %v", path, errno)
}

// plainRoute is a route outside Connect. It returns an error only before it has answered.
type plainRoute func(http.ResponseWriter, *http.Request) error

func (route plainRoute) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := route(w, r)
	if err == nil {
		return
	}
	failure := wire.Failure{Code: connect.CodeInternal.String(), Message: err.Error()}
	if known, ok := errors.AsType[*connect.Error](err); ok {
		failure = wire.Failure{Code: known.Code().String(), Message: known.Message()}
	}
	// The answer goes out before the rest of the body is drained. Closing on unread bytes instead
	// would reset the connection, and the server might never see why.
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	body, _ := json.Marshal(failure)
	w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	w.WriteHeader(http.StatusBadRequest)
	_, _ = w.Write(body)
	_ = control.Flush()
	_, _ = io.Copy(io.Discard, r.Body)
}
