package cli

import (
	"context"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"torpor/test/harness"
)

// hangUpTime is how long a test gives a hang-up to do harm, which nothing announces.
const hangUpTime = 1500 * time.Millisecond

// terminalClients each run a line in a terminal, and return a function that closes the terminal.
var terminalClients = map[string]func(t *testing.T, s *harness.Server, id, line string) (leave func()){
	"CLI": func(t *testing.T, s *harness.Server, id, line string) func() {
		shell, _ := startInTerminal(t, s.Command("exec", id, "-it", "--", line))
		shell.await("ready")
		return func() {
			_ = shell.Process.Signal(syscall.SIGHUP) // It may have ended with its stream.
			shell.status()
		}
	},
	// This is the request that the dashboard makes.
	"API": func(t *testing.T, s *harness.Server, id, line string) func() {
		ctx, leave := context.WithCancel(t.Context())
		body := `{"terminal": {"cols": 80, "rows": 24}, "hangUp": true, "line": "` + line + `"}`
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+"/torpor/v1/sandboxes/"+id+"/commands", strings.NewReader(body))
		must(t, err)
		request.Header.Set("X-API-Key", s.Key)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		stream := &process{t: t}
		go func() { _, _ = io.Copy(stream, response.Body) }()
		stream.await(`"type":"stdout"`)
		return leave
	},
}

func TestClosedTerminalWakesNothing(t *testing.T) {
	for name, open := range terminalClients {
		t.Run(name, func(t *testing.T) {
			s, id := newSandbox(t)
			for verb, state := range map[string]string{"pause": "paused", "hibernate": "hibernated"} {
				leave := open(t, s, id, "echo ready; cat")
				s.CLI(t, verb, id)
				leave()
				time.Sleep(hangUpTime)
				want(t, "state", s.Inspect(t, id).String("state"), state)
				awaitNoCommands(t, s, id)
			}
		})
	}
}

func TestOldTerminalSparesWhatARollbackRestored(t *testing.T) {
	for name, open := range terminalClients {
		t.Run(name, func(t *testing.T) {
			s, id := newSandbox(t)
			leave := open(t, s, id, "sleep 1000 & echo ready; cat")
			snapshot := s.CLI(t, "snapshot", "create", id)
			s.CLI(t, "rollback", id, snapshot)
			leave()
			time.Sleep(hangUpTime)
			want(t, "the restored processes", s.Exec(t, id, "pgrep -xc 'sleep|cat' || true"), "2")
		})
	}
}
