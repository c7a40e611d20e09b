package e2b

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"torpor/internal/sandbox"
)

func FuzzMetadataFilter(f *testing.F) {
	f.Add("a b&c=d", "50% é+/?")
	f.Add("a=%zz", "")
	f.Fuzz(func(t *testing.T, key, value string) {
		got, err := parseMetadata(url.Values{url.PathEscape(key): {url.PathEscape(value)}}.Encode())
		if err != nil || !maps.Equal(got, map[string]string{key: value}) {
			t.Errorf("got %q, %v", got, err)
		}
		if _, err := parseMetadata(key); err != nil && sandbox.KindOf(err) != sandbox.Invalid {
			t.Errorf("the error %v does not blame the filter", err)
		}
	})
}

func FuzzCreateRequest(f *testing.F) {
	f.Add(`{"templateID": "base", "timeout": 300, "autoPause": true, "memoryMB": 512, "pausedRetentionSeconds": 3600}`)
	f.Add(`{"templateID": "base", "network": {"maskRequestHost": "localhost:${PORT}"}, "envVars": {"A": "b"}}`)
	f.Add(`{"templateID": "base", "timeout": 9223372036854775807}`)
	f.Fuzz(func(t *testing.T, text string) {
		var body createRequest
		var request sandbox.Request
		err := readJSON(httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(text)), &body)
		if err == nil {
			request, err = body.request(false)
		}
		switch kind := sandbox.KindOf(err); {
		case err != nil && kind != sandbox.Invalid && kind != sandbox.TooLarge:
			t.Errorf("the error %v does not blame the request", err)
		case err != nil:
		case request.Timeout.Length <= 0, request.Policy.AutoDelete < 0, request.Resources.MemoryBytes < 0, strings.ContainsAny(request.Ports.MaskHost, "\r\n /"):
			t.Errorf("accepted %+v", request)
		}
	})
}
