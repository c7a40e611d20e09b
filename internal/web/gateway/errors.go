package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
	"torpor/internal/web/httpx"
)

// E2B's clients tell one 502 from another by these words.
const (
	notFoundText   = "The sandbox was not found"
	portClosedText = "The sandbox is running but port is not open"
)

var errNotRunning = connect.NewError(connect.CodeUnavailable, errors.New(notFoundText)) //nolint:staticcheck // E2B's words

// codes pairs kinds with Connect's codes, one to one.
var codes = map[sandbox.Kind]connect.Code{
	sandbox.Invalid:         connect.CodeInvalidArgument,
	sandbox.NotFound:        connect.CodeNotFound,
	sandbox.Conflict:        connect.CodeAborted,
	sandbox.Exhausted:       connect.CodeResourceExhausted,
	sandbox.NoSpace:         wire.CodeNoSpace,
	sandbox.Unauthenticated: connect.CodeUnauthenticated,
	sandbox.Forbidden:       connect.CodePermissionDenied,
	sandbox.Unavailable:     connect.CodeUnavailable,
}

// translate gives an error the code that E2B's clients expect, and a message fit for them.
func (g *Gateway) translate(ctx context.Context, err error) *connect.Error {
	if ended := auth.TokenEnded(ctx); ended != nil {
		return connect.NewError(connect.CodeUnauthenticated, ended)
	}
	if coded, ok := errors.AsType[*connect.Error](err); ok { // The error is from the guest, or is translated already.
		return coded
	}
	switch cause := context.Cause(ctx); {
	case cause != nil && sandbox.KindOf(cause) != sandbox.Internal: // The server ended the request, and says why.
		err = cause
	case errors.Is(err, context.DeadlineExceeded), errors.Is(ctx.Err(), context.DeadlineExceeded):
		return connect.NewError(connect.CodeDeadlineExceeded, context.DeadlineExceeded)
	case ctx.Err() != nil:
		return connect.NewError(connect.CodeCanceled, context.Canceled)
	}
	known := sandbox.Explain(g.log.With("sandbox", sandboxID(ctx)), "request to a sandbox failed", err)
	switch known.Kind {
	case sandbox.NotFound, sandbox.Gone:
		return errNotRunning
	case sandbox.TooLarge:
		return connect.NewError(connect.CodeInvalidArgument, known)
	case sandbox.Asleep:
		return connect.NewError(connect.CodeUnavailable, errors.New(notFoundText+" running: "+known.Message))
	}
	return connect.NewError(cmp.Or(codes[known.Kind], connect.CodeInternal), known)
}

// rpcError is translate for Connect handlers. If the sandbox has died during the call it drops the connection
// instead, since only then do E2B's clients report that the sandbox is gone.
func (g *Gateway) rpcError(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, relay.ErrLost) && sandbox.KindOf(err) != sandbox.Conflict {
		httpx.Abort()
	}
	// The error is copied, since Connect modifies the errors that it sends.
	coded := g.translate(ctx, err)
	return connect.NewError(coded.Code(), errors.New(coded.Message()))
}

// fail sends err as a plain HTTP answer, for a request that is not a Connect call.
func (g *Gateway) fail(w http.ResponseWriter, r *http.Request, err error) {
	coded := g.translate(r.Context(), err)
	writeFailure(w, r, statusOf(coded.Code()), coded.Message())
}

func statusOf(code connect.Code) int {
	if code == connect.CodeUnavailable { // E2B's clients expect the status that its proxy gives.
		return http.StatusBadGateway
	}
	for kind := range codes {
		if codes[kind] == code {
			return httpx.Status(kind)
		}
	}
	return http.StatusInternalServerError
}

func writeFailure(w http.ResponseWriter, r *http.Request, status int, message string) {
	allowAnyOrigin(w.Header())
	var id string
	if status == http.StatusBadGateway { // E2B names the sandbox in no other failure.
		id = sandboxID(r.Context())
	}
	_ = httpx.WriteJSON(w, status, struct {
		SandboxID string `json:"sandboxId,omitempty"`
		Message   string `json:"message"`
		Code      int    `json:"code"`
	}{id, message, status})
}
