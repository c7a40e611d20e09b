// Package httpx holds what Torpor's HTTP front ends do alike: the status of an error, JSON in and
// out, and limits. Each front end keeps its own error body and wording, which its clients depend on.
package httpx

import (
	"cmp"
	"net/http"

	"torpor/internal/sandbox"
)

var statuses = map[sandbox.Kind]int{
	sandbox.Invalid:         http.StatusBadRequest,
	sandbox.Unauthenticated: http.StatusUnauthorized,
	sandbox.Forbidden:       http.StatusForbidden,
	sandbox.NotFound:        http.StatusNotFound,
	sandbox.Conflict:        http.StatusConflict,
	sandbox.Asleep:          http.StatusConflict,
	sandbox.Gone:            http.StatusGone,
	sandbox.TooLarge:        http.StatusRequestEntityTooLarge,
	sandbox.Exhausted:       http.StatusTooManyRequests,
	sandbox.Unavailable:     http.StatusServiceUnavailable,
	sandbox.NoSpace:         http.StatusInsufficientStorage,
}

// Status returns the HTTP status for a kind of error.
func Status(kind sandbox.Kind) int { return cmp.Or(statuses[kind], http.StatusInternalServerError) }

// Abort cuts a response off, so that the client does not take a part for the whole. It does not
// return: net/http recovers, and logs nothing.
func Abort() { panic(http.ErrAbortHandler) }

// ForbidRetry keeps E2B's clients from repeating a request, as they do after a 429, 502, 503 or 504.
func ForbidRetry(w http.ResponseWriter) { w.Header().Set("Should-Retry", "false") }
