package sandbox

import (
	"errors"
	"fmt"
	"slices"
)

// Error is a failure whose Message is fit for users: it names the cause and, if there is one, the cure.
type Error struct {
	Kind    Kind
	Message string

	// whole also has what Message leaves out. It is nil unless Errorf made the error.
	whole error
	// concealed says that Message lacks a cause which the log must then have.
	concealed bool
}

// Error returns the whole text, which is for the operator. Explain returns what a tenant may see.
func (e *Error) Error() string {
	if e.whole == nil {
		return e.Message
	}
	return e.whole.Error()
}

func (e *Error) Unwrap() error { return e.whole }

// Kind sorts errors so that each API can give its own status for them.
type Kind string

// The kinds of error.
const (
	Internal        Kind = "internal"
	Invalid         Kind = "invalid"
	TooLarge        Kind = "too_large"
	NotFound        Kind = "not_found"
	Conflict        Kind = "conflict"
	Asleep          Kind = "asleep"  // the sandbox is held, and this request may not wake it
	Gone            Kind = "expired" // the sandbox has expired and can be recovered
	Exhausted       Kind = "exhausted"
	NoSpace         Kind = "no_space"
	Damaged         Kind = "damaged"
	Unauthenticated Kind = "unauthenticated"
	Forbidden       Kind = "forbidden"
	Unavailable     Kind = "unavailable" // nothing was changed, and a retry may succeed
)

// Errorf returns an *Error. Its Message shows only as much of each error among args as a tenant may
// see. The cause of an Invalid error is shown whole if it describes only the caller's own input.
// To show the whole of another error, pass its text.
func Errorf(kind Kind, format string, args ...any) error {
	failure := &Error{Kind: kind, whole: fmt.Errorf(format, args...)}
	shown := slices.Clone(args)
	for i, arg := range args {
		cause, isError := arg.(error)
		if !isError || (kind == Invalid && describesInput(cause)) {
			continue
		}
		told := forTenant(cause)
		shown[i] = errors.New(told.Message)
		failure.concealed = failure.concealed || told.concealed
	}
	failure.Message = fmt.Errorf(format, shown...).Error()
	return failure
}

// KindOf returns the kind of the first *Error in err's chain, Internal if there is none, and ""
// for nil.
func KindOf(err error) Kind {
	if err == nil {
		return ""
	}
	if known, ok := errors.AsType[*Error](err); ok {
		return known.Kind
	}
	return Internal
}
