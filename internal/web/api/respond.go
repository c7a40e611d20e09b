package api

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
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

// respond sends value with status, or err if there is one. A 204 has no value.
func (s *Server) respond(w http.ResponseWriter, r *http.Request, status int, value any, err error) {
	switch {
	case err != nil:
		s.fail(w, r, err)
	case status == http.StatusNoContent:
		w.WriteHeader(status)
	default:
		writeJSON(w, status, value)
	}
}

// fail sends err with the status of its kind.
func (s *Server) fail(w http.ResponseWriter, r *http.Request, err error) {
	failure := s.explain(r, err)
	status, known := statuses[sandbox.Kind(failure.Code)]
	if !known {
		status = http.StatusInternalServerError
	}
	switch status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, status, failure)
}

// explain returns what the caller may know of err. Any other detail goes to the log, since it may
// name the host's paths.
func (s *Server) explain(r *http.Request, err error) apiv1.Error {
	if cause := context.Cause(r.Context()); cause != nil {
		if sandbox.KindOf(cause) == sandbox.Internal {
			return apiv1.Error{Code: string(sandbox.Unavailable), Message: "the request was cancelled: the server may be stopping"}
		}
		err = cause
	}
	told := sandbox.Explain(s.Log.With("route", r.Pattern), "request failed", err)
	return apiv1.Error{Code: string(told.Kind), Message: told.Message}
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // The client has gone, and there is nobody to tell.
}

// mapAll converts each item, and never returns nil, so that an empty list is [] in JSON.
func mapAll[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
