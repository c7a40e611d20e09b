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
	"torpor/internal/web/httpx"
)

var (
	errCutShort       = sandbox.Errorf(sandbox.Invalid, "the request's body was cut short")
	errNegativeOffset = sandbox.Errorf(sandbox.Invalid, "the offset cannot be negative")
)

// readJSON decodes the request's body into value. It reads the whole body first, so that a body
// which is too large or cut short is reported as such.
func readJSON(r *http.Request, value any) error {
	text, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, httpx.MaxJSONBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return sandbox.Errorf(sandbox.TooLarge,
			"the request's body is larger than %s: send large data as a file or as a command's input", units.FormatSize(httpx.MaxJSONBytes))
	} else if err != nil {
		return errCutShort
	}
	text = bytes.TrimSpace(text)
	err = httpx.ReadJSON(bytes.NewReader(text), value, explainJSON)
	if err == nil && len(text) > 0 && !json.Valid(text) { // The decoder overlooks a stray closing bracket.
		return explainJSON(httpx.ErrTrailingData)
	}
	return err
}

func explainJSON(err error) error {
	mismatch, isMismatch := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case isMismatch && mismatch.Field == "":
		return sandbox.Errorf(sandbox.Invalid, "the request's body must be a JSON object")
	case isMismatch:
		return sandbox.Errorf(sandbox.Invalid, "field %.100q cannot take this JSON value: %.40s", mismatch.Field, mismatch.Value)
	case errors.Is(err, httpx.ErrTrailingData):
		return sandbox.Errorf(sandbox.Invalid, "the request's body goes on after its JSON value")
	}
	return sandbox.Errorf(sandbox.Invalid, "the request's JSON is not valid: %.200s", strings.TrimPrefix(err.Error(), "json: "))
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
