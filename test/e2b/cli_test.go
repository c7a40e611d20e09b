package e2b_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"torpor/test/clients"
	"torpor/test/harness"
)

var sandboxID = regexp.MustCompile(`s[a-z2-7]{19}\b`)

type cli struct {
	release clients.Release
	server  *harness.Server
}

func (c cli) command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := c.release.CLI(t, c.server, append([]string{"sandbox"}, args...)...)
	cmd.Env = append(cmd.Env, "E2B_API_KEY="+c.server.Key, "E2B_ACCESS_TOKEN="+c.server.Key)
	return cmd
}

// sandbox runs `e2b sandbox` with args, and wants each of the strings in what it prints.
func (c cli) sandbox(t *testing.T, args string, want ...string) string {
	t.Helper()
	output := clients.Run(t, c.command(t, strings.Fields(args)...))
	for _, part := range want {
		if !strings.Contains(output, part) {
			t.Errorf("e2b sandbox %s printed no %q:\n%s", args, part, output)
		}
	}
	return output
}

// terminal runs `e2b sandbox` with args on a terminal, types a line, and leaves once it has been answered.
func (c cli) terminal(t *testing.T, args ...string) string {
	t.Helper()
	cmd := c.command(t, args...)
	tty, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 100})
	if err != nil {
		t.Fatal(err)
	}
	defer tty.Close()
	var shown screen
	go func() { _, _ = io.Copy(&shown, tty) }()
	for _, step := range []struct{ await, answer string }{{"$ ", "echo size $(stty size)\r"}, {"size 30 100", "exit\r"}} {
		harness.Eventually(t, func() error { return shown.shows(step.await) })
		if _, err := tty.WriteString(step.answer); err != nil {
			t.Fatal(err)
		}
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("e2b sandbox %s: %v\n%s", args[0], err, &shown)
	}
	return shown.String()
}

type screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screen) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(data)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *screen) shows(text string) error {
	if shown := s.String(); !strings.Contains(shown, text) {
		return fmt.Errorf("no %q on the screen:\n%s", text, shown)
	}
	return nil
}

func (c cli) inspectAndKill(t *testing.T, id string) {
	t.Helper()
	var listed []struct{ SandboxID string }
	if err := json.Unmarshal([]byte(c.sandbox(t, "list --format json")), &listed); err != nil || len(listed) != 1 || listed[0].SandboxID != id {
		t.Errorf("listed %v (%v), want %s alone", listed, err, id)
	}
	c.sandbox(t, "logs "+id, "INFO", "create: from base")
	c.sandbox(t, "metrics "+id, "2048")
	c.sandbox(t, "kill "+id, "has been killed")
	c.server.Fails(t, id, "inspect", id)
}

// ownTeam keeps a test's lists apart from those of the tests beside it.
func ownTeam(t *testing.T, team string) *harness.Server {
	t.Helper()
	s := harness.Shared(t)
	return s.As(s.CLI(t, "key", "create", "--team", team))
}

func TestCLI(t *testing.T) {
	t.Parallel()
	c := cli{clients.Newest, ownTeam(t, "cli")}
	id := sandboxID.FindString(c.sandbox(t, "create --detach --timeout 3600"))
	c.sandbox(t, "exec --user root --env WHO=é "+id+" printenv WHO USER", "é\nroot\n")

	piped := c.command(t, "exec", id, "read line; echo got $line; exit 7")
	piped.Stdin = strings.NewReader("it\n")
	if got := harness.Run(piped); got.Stdout != "got it\n" || got.Code != 7 {
		t.Errorf("exec with a pipe: %v", got)
	}

	c.sandbox(t, "pause "+id)
	c.sandbox(t, "info "+id, "paused")
	c.sandbox(t, "resume "+id)
	c.server.CLI(t, "hibernate", id)
	c.terminal(t, "connect", id)

	c.sandbox(t, "snapshot create --name kept "+id, "cli/kept:default")
	c.sandbox(t, "snapshot list", "cli/kept:default")
	c.sandbox(t, "snapshot delete cli/kept:default")
	if left := c.server.List(t, "snapshot", "ls"); len(left) != 0 {
		t.Errorf("snapshots after the delete: %v", left)
	}
	c.inspectAndKill(t, id)
}

func TestYearOldCLI(t *testing.T) {
	t.Parallel()
	c := cli{clients.YearOld, ownTeam(t, "old-cli")}
	// It kills the sandbox that it made when the session ends.
	made := sandboxID.FindString(c.terminal(t, "create", "base"))
	c.server.WaitEvent(t, made, "delete")
	id, _ := create(t, c.server, `{"templateID": "base", "timeout": 3600}`)
	c.inspectAndKill(t, id)
}
