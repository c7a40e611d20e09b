package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

const (
	maxBodyBytes = units.MiB
	defaultLimit = 100
	maxLimit     = 1000
)

var (
	errCutShort       = sandbox.Errorf(sandbox.Invalid, "the request's body was cut short")
	errNegativeOffset = sandbox.Errorf(sandbox.Invalid, "the offset cannot be negative")
)

// readJSON decodes the request's body into value, which an empty body leaves as it is. If it
// returns false, it has answered the request.
func (s *Server) readJSON(w http.ResponseWriter, r *http.Request, value any) bool {
	if err := decodeBody(http.MaxBytesReader(w, r.Body, maxBodyBytes), value); err != nil {
		s.fail(w, r, err)
		return false
	}
	return true
}

func decodeBody(body io.Reader, value any) error {
	text, err := io.ReadAll(body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return sandbox.Errorf(sandbox.TooLarge, "the request's body is larger than %s: send large data as a file or as a command's input", units.FormatSize(maxBodyBytes))
	} else if err != nil {
		return errCutShort
	}
	if text = bytes.TrimSpace(text); len(text) == 0 {
		return nil
	}

	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(value)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return sandbox.Errorf(sandbox.Invalid, "the request's body must be a JSON object")
		}
		return sandbox.Errorf(sandbox.Invalid, "field %.100q cannot take this JSON value: %.40s", mismatch.Field, mismatch.Value)
	} else if err != nil {
		return sandbox.Errorf(sandbox.Invalid, "the request's JSON is not valid: %.200s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if decoder.InputOffset() < int64(len(text)) {
		return sandbox.Errorf(sandbox.Invalid, "the request's body goes on after its JSON value")
	}
	return sandbox.ValidateJSONText(text)
}

// pageLimit checks the limit parameter and applies its default.
func pageLimit(limit int) (int, error) {
	switch {
	case limit == 0:
		return defaultLimit, nil
	case limit < 0 || limit > maxLimit:
		return 0, sandbox.Errorf(sandbox.Invalid, "limit must be from 1 to %d", maxLimit)
	}
	return limit, nil
}

// parseDuration reads an optional field. It refuses "0s", which would be taken for the default.
func parseDuration(field, text string) (time.Duration, error) {
	if text == "" {
		return 0, nil
	}
	d, err := units.ParseDuration(text)
	if err != nil {
		return 0, sandbox.Errorf(sandbox.Invalid, "%s: %v", field, err)
	}
	if d == 0 {
		return 0, sandbox.Errorf(sandbox.Invalid, "%s cannot be zero: give a length of time, or never", field)
	}
	return d, nil
}
