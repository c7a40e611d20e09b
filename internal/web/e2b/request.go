package e2b

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

const (
	maxBodyBytes = units.MiB
	maxPageSize  = 100
)

// readJSON fills body, and leaves it as it is when the request has none. A field that body lacks
// is refused, since an option that was ignored would look to the client as if it were in force.
func readJSON(r *http.Request, body any) error {
	var text bytes.Buffer
	decoder := json.NewDecoder(io.TeeReader(http.MaxBytesReader(nil, r.Body, maxBodyBytes), &text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(body)
	if err == nil && decoder.More() {
		err = errors.New("there is more after the first value")
	}
	if err == nil || errors.Is(err, io.EOF) {
		return sandbox.ValidateJSONText(text.Bytes())
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return sandbox.Errorf(sandbox.TooLarge, "the request body is larger than %s", units.FormatSize(maxBodyBytes))
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return sandbox.Errorf(sandbox.Invalid, "%.80s must be %s, not %.40s", fieldName(wrong.Field), typeName(wrong.Type), wrong.Value)
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return sandbox.Errorf(sandbox.Invalid, "Torpor does not support the option %.80s: leave it out", name)
	}
	return sandbox.Errorf(sandbox.Invalid, "the request body is not valid JSON: %.200v", err)
}

func fieldName(path string) string {
	if path == "" {
		return "the request body"
	}
	return path
}

func typeName(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "an array"
	case reflect.Map, reflect.Struct:
		return "an object"
	default:
		return "a whole number within range"
	}
}

// queryInt reads a query parameter that lies from least to most, or gives fallback if it is absent.
func queryInt(r *http.Request, name string, fallback, least, most int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return fallback, nil
	}
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil || value < least || value > most {
		return 0, sandbox.Errorf(sandbox.Invalid, "%s must be a whole number from %d to %d, not %.40q", name, least, most, text)
	}
	return value, nil
}

// queryPage reads how many items to list and where to go on from.
func queryPage(r *http.Request) (limit int, cursor string, err error) {
	size, err := queryInt(r, "limit", maxPageSize, 1, maxPageSize)
	return int(size), r.URL.Query().Get("nextToken"), err
}

// unsupported refuses an option that Torpor does not enforce.
func unsupported(option, instead string) error {
	return sandbox.Errorf(sandbox.Invalid, "Torpor does not support %s: %s", option, instead)
}
