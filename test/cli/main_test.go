// Package cli tests the torpor command and Torpor's own API as a user meets them.
package cli

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"torpor/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// newSandbox runs the test beside others, with a sandbox of its own on the shared server.
func newSandbox(t *testing.T, flags ...string) (*harness.Server, string) {
	t.Parallel()
	s := harness.Shared(t)
	return s, s.Create(t, flags...)
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %#v, want %#v", what, got, wanted)
	}
}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// process is a command that the test watches as it runs.
type process struct {
	*exec.Cmd
	t *testing.T
	// terminal is the user's side, if it runs in one.
	terminal *os.File

	mu     sync.Mutex
	output strings.Builder
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

func (p *process) shown() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// start collects standard error, and standard output unless the command already has one.
func start(t *testing.T, cmd *exec.Cmd) *process {
	p := &process{Cmd: cmd, t: t}
	if cmd.Stderr = p; cmd.Stdout == nil {
		cmd.Stdout = p
	}
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	return p
}

// startInTerminal also returns the side of the terminal that the command has.
func startInTerminal(t *testing.T, cmd *exec.Cmd) (*process, *os.File) {
	terminal, line, err := pty.Open()
	must(t, err)
	must(t, pty.Setsize(terminal, &pty.Winsize{Rows: 31, Cols: 101}))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = line, line, line
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	must(t, cmd.Start())
	p := &process{Cmd: cmd, t: t, terminal: terminal}
	go func() { _, _ = io.Copy(p, terminal) }()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		line.Close()
		terminal.Close()
	})
	return p, line
}

func (p *process) press(keys string) {
	_, err := p.terminal.WriteString(keys)
	must(p.t, err)
}

func (p *process) await(text string) {
	p.t.Helper()
	harness.Eventually(p.t, func() error {
		if shown := p.shown(); !strings.Contains(shown, text) {
			return fmt.Errorf("no %q in %q", text, shown)
		}
		return nil
	})
}

// status waits for the end, and is -1 if that takes too long.
func (p *process) status() int {
	defer time.AfterFunc(harness.Patience, func() { _ = p.Process.Kill() }).Stop()
	_ = p.Wait()
	return p.ProcessState.ExitCode()
}

func awaitNoCommands(t *testing.T, s *harness.Server, id string) {
	t.Helper()
	harness.Until(t, "no command runs", func() bool { return len(s.List(t, "ps", id)) == 0 })
}
