package sandbox

import (
	"errors"
	"fmt"
)

// Error is a failure whose message is fit for users: it names the cause and, if there is one, the cure.
type Error struct {
	Kind    Kind
	Message string
}

func (e *Error) Error() string { return e.Message }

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

// Errorf returns an *Error.
func Errorf(kind Kind, format string, args ...any) error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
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
