// Package dashboard_test uses the dashboard in Chromium. The tests themselves are in the TypeScript files, each of
// which gets a server of its own.
package dashboard_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"torpor/test/clients"
	"torpor/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestInChromium(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"dashboard", "faults"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			t.Log(clients.Run(t, clients.Newest.TypeScript(t, harness.Start(t), name+".test.ts")))
		})
	}
}

func TestTerminalInChromium(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	// The script asks for each half of a restart, so that it can type in between.
	control := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stop" {
			s.Terminate()
			return
		}
		if err := s.StartOnceStopped(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))
	defer control.Close()
	t.Log(clients.Run(t, clients.Newest.TypeScript(t, s, "terminal.test.ts", control.URL)))
}
