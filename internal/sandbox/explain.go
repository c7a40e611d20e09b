package sandbox

import (
	"errors"

	"torpor/internal/base/redact"
)

// Log is the server's log.
type Log interface {
	Warn(message string, args ...any)
	Error(message string, args ...any)
}

// Explain returns what a tenant may be told of err. Every error passes through it, or through
// Report, on its way into an answer, a record, an event or a build's log.
//
// An error that is not an *Error may name the host's paths and addresses. Explain logs such an
// error as what, under a new reference, and gives the tenant only its cause and that reference.
func Explain(log Log, what string, err error) *Error {
	told := forTenant(err)
	if !told.concealed {
		return &Error{Kind: told.Kind, Message: told.Message}
	}
	reference := NewID("err")
	log.Error(what, "reference", reference, "error", err)
	return &Error{Kind: told.Kind, Message: told.Message + "; the server's log has the cause under " + reference}
}

// Report is Explain for a failure that the operator should hear of even if nothing is concealed.
func Report(log Log, what string, err error) *Error {
	if !forTenant(err).concealed {
		log.Warn(what, "error", err)
	}
	return Explain(log, what, err)
}

// forTenant returns the first *Error in err's chain, or else one that gives only the cause.
func forTenant(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	return &Error{Kind: Internal, Message: redact.Cause(err), concealed: true}
}

// describesInput reports whether the cause of an Invalid error can be shown as it is. Reading a
// caller's input can also fail on one of the host's files or connections.
func describesInput(cause error) bool {
	_, known := errors.AsType[*Error](cause)
	return !known && !redact.NamesHost(cause)
}
