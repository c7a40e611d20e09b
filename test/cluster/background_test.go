package cluster

import (
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"torpor/test/harness"
)

// background is a command that the test watches as it runs.
type background struct {
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output strings.Builder
}

func startBackground(t *testing.T, cmd *exec.Cmd) *background {
	t.Helper()
	b := &background{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = b, b
	must(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(b.exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-b.exited
	})
	return b
}

func (b *background) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.output.Write(data)
}

func (b *background) printed() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.output.String()
}

func (b *background) await(t *testing.T, text string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if printed := b.printed(); !strings.Contains(printed, text) {
			return fmt.Errorf("no %q in %q", text, printed)
		}
		return nil
	})
}

func (b *background) exitCode(t *testing.T) int {
	t.Helper()
	harness.Eventually(t, func() error {
		select {
		case <-b.exited:
			return nil
		default:
			return fmt.Errorf("%.100s has not ended, and printed %q", b.cmd, b.printed())
		}
	})
	return b.cmd.ProcessState.ExitCode()
}
