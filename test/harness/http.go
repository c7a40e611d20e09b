package harness

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"testing"
)

// httpClient keeps no connections, since servers restart beneath it.
var httpClient = &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// Response is a whole HTTP response.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// Object decodes the body.
func (r Response) Object(t testing.TB) Object {
	t.Helper()
	var object Object
	if err := json.Unmarshal([]byte(r.Body), &object); err != nil {
		t.Fatalf("status %d: %v\n%s", r.Status, err, r.Body)
	}
	return object
}

// HTTP sends a request with the server's key to a path such as /torpor/v1/sandboxes. A string body
// goes as it is, and any other but nil as JSON.
func (s *Server) HTTP(t testing.TB, method, path string, body any) Response {
	t.Helper()
	var (
		payload []byte
		err     error
	)
	if text, ok := body.(string); ok {
		payload = []byte(text)
	} else if body != nil {
		if payload, err = json.Marshal(body); err != nil {
			t.Fatal(err)
		}
	}
	request, err := http.NewRequestWithContext(t.Context(), method, s.URL+path, bytes.NewReader(payload))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("X-API-Key", s.Key)
	request.Header.Set("Content-Type", "application/json")
	return Do(t, request)
}

// Do sends any request and reads all of the response.
func Do(t testing.TB, request *http.Request) Response {
	t.Helper()
	response, err := httpClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatalf("%s %s: %v", request.Method, request.URL, err)
	}
	return Response{Status: response.StatusCode, Header: response.Header, Body: string(body)}
}
