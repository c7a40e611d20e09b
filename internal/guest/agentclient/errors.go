package agentclient

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"strings"
	"unicode"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire"
	"torpor/internal/sandbox"
)

const maxTextBytes = 1024

// TooOld explains why a call failed that the guest's agent does not have.
const TooOld = "this sandbox's agent is too old for that: `torpor reboot` gives it the newest"

// ErrUnreachable matches failures to get a proper answer from the agent. The call may have run.
var ErrUnreachable = errors.New("guest agent unreachable")

var kinds = map[connect.Code]sandbox.Kind{
	connect.CodeInvalidArgument:    sandbox.Invalid,
	connect.CodeUnauthenticated:    sandbox.Invalid, // an unknown user, and nothing to do with API keys
	connect.CodePermissionDenied:   sandbox.Invalid,
	connect.CodeNotFound:           sandbox.NotFound,
	connect.CodeAlreadyExists:      sandbox.Conflict,
	connect.CodeFailedPrecondition: sandbox.Conflict,
	connect.CodeUnimplemented:      sandbox.Conflict,
	connect.CodeResourceExhausted:  sandbox.Exhausted,
	wire.CodeNoSpace:               sandbox.NoSpace,
}

// explain turns the failure of a call made under ctx into an error that is safe to pass on.
func explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if reported, ok := errors.AsType[*connect.Error](err); ok && connect.IsWireError(err) {
		return refusal(reported.Code(), reported.Message())
	}
	return unreachable(err)
}

// refusal is an error that the guest reported.
func refusal(code connect.Code, message string) error {
	kind, ok := kinds[code]
	if !ok {
		code, kind = connect.CodeInternal, sandbox.Internal
	}
	if code == connect.CodeUnimplemented {
		message = TooOld
	}
	return connect.NewError(code, sandbox.Errorf(kind, "%s", cleanText(message)))
}

type unreachableError struct{ error }

func (e unreachableError) Unwrap() []error { return []error{e.error, ErrUnreachable} }

func unreachable(cause error) error {
	// The kind is not sandbox.Unavailable, which promises that nothing was changed.
	const message = "the sandbox's agent gave no proper answer (%v): if that lasts, run `torpor reboot`"
	var shown any = cleanText(cause.Error())
	_, hasAddress := errors.AsType[*net.OpError](cause)
	if _, hasPath := errors.AsType[*fs.PathError](cause); hasAddress || hasPath {
		shown = errors.New(cleanText(cause.Error())) // An argument of type error is hidden from tenants.
	}
	return unreachableError{sandbox.Errorf(sandbox.Internal, message, shown)}
}

// readFailure returns the error in the answer to a plain HTTP route.
func readFailure(response *http.Response) error {
	var failure wire.Failure
	var code connect.Code
	if json.NewDecoder(io.LimitReader(response.Body, maxHeaderBytes)).Decode(&failure) != nil || code.UnmarshalText([]byte(failure.Code)) != nil {
		return unreachable(errors.New("status " + response.Status))
	}
	return refusal(code, failure.Message)
}

// cleanText makes a guest's words short, and harmless in logs and terminals.
func cleanText(text string) string {
	if len(text) > maxTextBytes {
		text = text[:maxTextBytes] + "..."
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
