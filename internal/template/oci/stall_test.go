package oci

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"torpor/internal/sandbox"
)

func TestAStalledBodyFails(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "half")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	client := http.Client{Transport: LimitStalls(server.Client().Transport, 50*time.Millisecond)}
	response, err := client.Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if _, err := io.ReadAll(response.Body); sandbox.KindOf(err) != sandbox.Unavailable {
		t.Errorf("got %v", err)
	}
}
