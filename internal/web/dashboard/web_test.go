package dashboard

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func get(t *testing.T, name, etag string) *httptest.ResponseRecorder {
	t.Helper()
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, Prefix+name, nil)
	request.Header.Set("If-None-Match", etag)
	response := httptest.NewRecorder()
	Serve(response, request)
	return response
}

func TestFilesAreTypedGuardedAndRevalidated(t *testing.T) {
	for name, kind := range map[string]string{"": "text/html", "app.min.js": "javascript", "base.css": "text/css", "icon.svg": "image/svg"} {
		header := get(t, name, "").Header()
		if !strings.Contains(header.Get("Content-Type"), kind) || !strings.Contains(header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%q has headers %v", name, header)
		}
		if code := get(t, name, header.Get("ETag")).Code; code != http.StatusNotModified {
			t.Errorf("%q asked for again: %d", name, code)
		}
	}
}

func TestNothingElseIsServed(t *testing.T) {
	for _, name := range []string{"vendor", "vendor/", "../web.go", "missing.js"} {
		if code := get(t, name, "").Code; code != http.StatusNotFound {
			t.Errorf("%q: %d", name, code)
		}
	}
}
