package harness

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// Result is how a command ended. Code is -1 if it could not start or was killed.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("exit code %d\nstdout: %s\nstderr: %s", r.Code, r.Stdout, r.Stderr)
}

// cleanEnv is the test's environment without what would point a client at another server.
func cleanEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(pair), "=")
		return strings.HasPrefix(name, "TORPOR_") || strings.HasPrefix(name, "E2B_") ||
			strings.HasPrefix(name, "AWS_") || strings.HasSuffix(name, "_PROXY")
	})
}

// Env returns a whole environment for a client: what `torpor env` sets, with torpor on PATH.
// It panics if that command fails, since an E2B client without it would call E2B's cloud.
func (s *Server) Env() []string {
	cmd := exec.Command("sh", "-ec", `lines=$("$0" env --data "$1"); eval "$lines"; env -0`, Binary(), s.Data)
	cmd.Env = append(cleanEnv(), "PATH="+Root("bin")+":"+os.Getenv("PATH"), "TORPOR_DATA="+s.Data)
	if s.remote {
		cmd.Args = []string{"sh", "-ec", `lines=$("$0" env); eval "$lines"; env -0`, Binary()}
		cmd.Env = append(cmd.Env, "TORPOR_URL="+s.URL, "TORPOR_API_KEY="+s.Key)
	}
	result := Run(cmd)
	if result.Code != 0 {
		panic("torpor env: " + result.String())
	}
	return strings.Split(strings.TrimSuffix(result.Stdout, "\x00"), "\x00")
}

// Remote returns a client of a server that something else runs.
func Remote(url, key string) *Server { return &Server{URL: url, Key: key, remote: true} }

// As returns a client of the same server that uses another key.
func (s *Server) As(key string) *Server {
	other := *s
	other.Key = key
	return &other
}

// Command returns a torpor command aimed at this server, for tests that need its pipes or signals.
func (s *Server) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(cmp.Or(s.Binary, Binary()), args...)
	cmd.Env = append(cleanEnv(), "TORPOR_URL="+s.URL, "TORPOR_API_KEY="+s.Key, "TORPOR_DATA="+s.Data)
	return cmd
}

// Run runs any command to its end, or for as long as Patience.
func Run(cmd *exec.Cmd) Result {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, 5*time.Second
	if err := cmd.Start(); err != nil {
		return Result{Stderr: err.Error(), Code: -1}
	}
	limit := time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() })
	_ = cmd.Wait()
	if !limit.Stop() {
		fmt.Fprintf(&stderr, "(killed after %v)", Patience)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Try runs a torpor command that may fail.
func (s *Server) Try(args ...string) Result { return Run(s.Command(args...)) }

// CLI runs a torpor command that must succeed, and returns its output less the final newlines.
func (s *Server) CLI(t testing.TB, args ...string) string {
	t.Helper()
	result := s.Try(args...)
	if result.Code != 0 {
		t.Fatalf("torpor %s: %v", strings.Join(args, " "), result)
	}
	return strings.TrimRight(result.Stdout, "\n")
}

// Fails runs a torpor command that must fail with a message that contains want.
func (s *Server) Fails(t testing.TB, want string, args ...string) {
	t.Helper()
	if result := s.Try(args...); result.Code <= 0 || !strings.Contains(result.Stderr, want) {
		t.Fatalf("torpor %s: want a failure that says %q, got %v", strings.Join(args, " "), want, result)
	}
}

// JSON runs a torpor command with --json and decodes its output.
func (s *Server) JSON(t testing.TB, into any, args ...string) {
	t.Helper()
	output := s.CLI(t, slices.Concat(args, []string{"--json"})...)
	if err := json.Unmarshal([]byte(output), into); err != nil {
		t.Fatalf("torpor %s --json: %v\n%s", strings.Join(args, " "), err, output)
	}
}

// Create makes a sandbox and returns its id. It is deleted when the test ends.
func (s *Server) Create(t testing.TB, flags ...string) string {
	t.Helper()
	id := s.CLI(t, append([]string{"create"}, flags...)...)
	t.Cleanup(func() {
		if s.remote || s.Running() {
			s.Try("rm", id)
		}
	})
	return id
}

// Exec runs a shell line that must succeed in a sandbox, and returns its output as CLI does.
func (s *Server) Exec(t testing.TB, id, line string) string {
	t.Helper()
	return s.CLI(t, "exec", id, "--", line)
}

// Inspect describes a sandbox without waking it.
func (s *Server) Inspect(t testing.TB, id string) Object {
	t.Helper()
	var sandbox Object
	s.JSON(t, &sandbox, "inspect", id)
	return sandbox
}

// Events lists a sandbox's events, oldest first.
func (s *Server) Events(t testing.TB, id string) []Object {
	t.Helper()
	return s.List(t, "events", id)
}

// List runs a torpor command with --json that prints an array of objects, or one object a line.
func (s *Server) List(t testing.TB, args ...string) []Object {
	t.Helper()
	output := s.CLI(t, slices.Concat(args, []string{"--json"})...)
	var items []Object
	if json.Unmarshal([]byte(output), &items) == nil {
		return items
	}
	for decoder := json.NewDecoder(strings.NewReader(output)); ; {
		var item Object
		if err := decoder.Decode(&item); err == io.EOF {
			return items
		} else if err != nil {
			t.Fatalf("torpor %s --json: %v\n%s", strings.Join(args, " "), err, output)
		}
		items = append(items, item)
	}
}

// WaitState waits until a sandbox is in a state, such as "hibernated".
func (s *Server) WaitState(t testing.TB, id, state string) {
	t.Helper()
	Eventually(t, func() error {
		if sandbox := s.Inspect(t, id); sandbox.String("state") != state {
			return fmt.Errorf("sandbox is not %s: %v", state, sandbox)
		}
		return nil
	})
}

// WaitEvent waits until a sandbox has an event of a type, and returns the newest such.
func (s *Server) WaitEvent(t testing.TB, id, eventType string) Object {
	t.Helper()
	var found Object
	Eventually(t, func() error {
		events := s.Events(t, id)
		for _, event := range slices.Backward(events) {
			if event.String("type") == eventType {
				found = event
				return nil
			}
		}
		return fmt.Errorf("no %s event among %v", eventType, events)
	})
	return found
}
