// Package apiv1 holds the types, routes and client of Torpor's own API. The *.gen.go files come
// from api/openapi.yaml.
package apiv1

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"

	"torpor/internal/sandbox"
)

// Prefix is where the API is served.
const Prefix = "/torpor/v1"

const maxErrorBytes = 64 << 10

// Open takes the results of a Client call and returns the response's body, which the caller
// closes. A failure that the server explained is a *sandbox.Error.
func Open(response *http.Response, err error) (io.ReadCloser, error) {
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer response.Body.Close()
	var failure Error
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBytes)).Decode(&failure) != nil || failure.Message == "" {
		return nil, fmt.Errorf("%s answered %q: is that a Torpor server?", response.Request.URL.Host, response.Status)
	}
	return nil, failure.Err()
}

// Err returns the failure as a *sandbox.Error.
func (e Error) Err() error { return &sandbox.Error{Kind: sandbox.Kind(e.Code), Message: e.Message} }

// Check takes the results of a Client call whose answer has no body of interest.
func Check(response *http.Response, err error) error {
	body, err := Open(response, err)
	if err != nil {
		return err
	}
	return body.Close()
}

// Decode takes the results of a Client call whose answer is one JSON value.
func Decode[T any](response *http.Response, err error) (T, error) {
	var value T
	body, err := Open(response, err)
	if err != nil {
		return value, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&value); err != nil {
		return value, fmt.Errorf("read answer: %w", err)
	}
	return value, nil
}

// Lines takes the results of a Client call whose answer is one JSON value a line. The sequence
// ends after the first error.
func Lines[T any](response *http.Response, err error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var zero T
		body, err := Open(response, err)
		if err != nil {
			yield(zero, err)
			return
		}
		defer body.Close()
		for decoder := json.NewDecoder(body); ; {
			var value T
			switch err := decoder.Decode(&value); {
			case errors.Is(err, io.EOF):
				return
			case err != nil:
				yield(zero, fmt.Errorf("lost the connection to the server: %w", err))
				return
			case !yield(value, nil):
				return
			}
		}
	}
}
