package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/web/httpx"
)

const maxPageSize = 100

// readJSON decodes the request's body into value.
func readJSON(r *http.Request, value any) error {
	return httpx.ReadJSON(http.MaxBytesReader(nil, r.Body, httpx.MaxJSONBytes), value, explainJSON)
}

func explainJSON(err error) error {
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return sandbox.Errorf(sandbox.TooLarge, "the request body is larger than %s", units.FormatSize(httpx.MaxJSONBytes))
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := cmp.Or(wrong.Field, "the request body")
		return sandbox.Errorf(sandbox.Invalid, "%.80s must be %s, not %.40s", field, typeName(wrong.Type), wrong.Value)
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return sandbox.Errorf(sandbox.Invalid, "Torpor does not support the option %.80s: leave it out", name)
	}
	return sandbox.Errorf(sandbox.Invalid, "the request body is not valid JSON: %.200v", err)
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
