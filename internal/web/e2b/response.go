package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"torpor/internal/sandbox"
)

var statuses = map[sandbox.Kind]int{
	sandbox.Invalid:         http.StatusBadRequest,
	sandbox.TooLarge:        http.StatusRequestEntityTooLarge,
	sandbox.NotFound:        http.StatusNotFound,
	sandbox.Gone:            http.StatusNotFound, // to E2B's clients, an expired sandbox was killed
	sandbox.Conflict:        http.StatusConflict,
	sandbox.Asleep:          http.StatusConflict,
	sandbox.Exhausted:       http.StatusTooManyRequests,
	sandbox.NoSpace:         http.StatusInsufficientStorage,
	sandbox.Unauthenticated: http.StatusUnauthorized,
	sandbox.Forbidden:       http.StatusForbidden,
	sandbox.Unavailable:     http.StatusServiceUnavailable,
}

// errorBody repeats the status, since the clients read it from here.
type errorBody struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// describeError keeps what is not fit for users to the log.
func (h *Handler) describeError(r *http.Request, err error) errorBody {
	if r.Context().Err() != nil && errors.Is(err, context.Canceled) {
		return errorBody{Code: http.StatusInternalServerError, Message: "the request was cancelled"}
	}
	told := sandbox.Explain(h.Log.With("route", r.Pattern), "E2B request failed", err)
	return errorBody{Code: cmp.Or(statuses[told.Kind], http.StatusInternalServerError), Message: told.Message}
}

func (h *Handler) writeError(w http.ResponseWriter, r *http.Request, err error) {
	body := h.describeError(r, err)
	_ = writeJSON(w, body.Code, body) // an errorBody always encodes
}

// writeJSON fails only if body cannot be encoded, and has then written nothing.
func writeJSON(w http.ResponseWriter, status int, body any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(encoded) // the client has gone
	return nil
}

// writePage writes items as a bare array. The last page has no next.
func writePage[T any](w http.ResponseWriter, items []T, next string) error {
	if next != "" {
		w.Header().Set("X-Next-Token", next)
	}
	return writeJSON(w, http.StatusOK, append([]T{}, items...))
}

func noContent(w http.ResponseWriter) error {
	w.WriteHeader(http.StatusNoContent)
	return nil
}
