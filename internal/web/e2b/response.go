package e2b

import (
	"context"
	"errors"
	"net/http"

	"torpor/internal/sandbox"
	"torpor/internal/web/httpx"
)

// errorBody repeats the status, since the clients read it from here.
type errorBody struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// describeError returns what the caller may know of err. Any other detail goes to the log.
func (h *Handler) describeError(r *http.Request, err error) errorBody {
	if r.Context().Err() != nil && errors.Is(err, context.Canceled) {
		return errorBody{Code: http.StatusInternalServerError, Message: "the request was cancelled"}
	}
	told := sandbox.Explain(h.Log.With("route", r.Pattern), "E2B request failed", err)
	if told.Kind == sandbox.Gone { // To E2B's clients, an expired sandbox was killed.
		return errorBody{Code: http.StatusNotFound, Message: told.Message}
	}
	return errorBody{Code: httpx.Status(told.Kind), Message: told.Message}
}

func (h *Handler) writeError(w http.ResponseWriter, r *http.Request, err error) {
	body := h.describeError(r, err)
	// Clients repeat a 429 unless told not to, and only the request rate recovers within their few tries.
	if body.Code == http.StatusTooManyRequests && w.Header().Get("Retry-After") == "" {
		httpx.ForbidRetry(w)
	}
	_ = writeJSON(w, body.Code, body) // an errorBody always encodes
}

// writeJSON sends an answer that browsers neither sniff nor cache, since it may hold tokens.
func writeJSON(w http.ResponseWriter, status int, body any) error {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	return httpx.WriteBareJSON(w, status, body)
}

// writePage writes items as a bare array. The last page has no next.
func writePage[T any](w http.ResponseWriter, items []T, next string) error {
	if next != "" {
		w.Header().Set("X-Next-Token", next)
	}
	return writeJSON(w, http.StatusOK, append([]T{}, items...))
}
