package api

import (
	"context"
	"net/http"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

// respond sends value with status if err is nil, and otherwise returns err.
func respond(w http.ResponseWriter, status int, value any, err error) error {
	if err != nil {
		return err
	}
	return httpx.WriteJSON(w, status, value)
}

// Fail sends err with the status of its kind.
func (s *Server) Fail(w http.ResponseWriter, r *http.Request, err error) {
	failure := s.explain(r, err)
	status := httpx.Status(sandbox.Kind(failure.Code))
	switch status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	_ = httpx.WriteJSON(w, status, failure) // An apiv1.Error always encodes.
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

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
