// Package kube runs a real Kubernetes for tests: an API server alone, or a cluster of two nodes.
//
// It must run within test/isolate, whose network namespace has no route out and takes the control
// plane. The nodes nest in it, so however the tests end, isolate removes them with the rest.
package kube

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"torpor/test/harness"
)

// tool returns the path of a program that `make test-deps` installs.
func tool(t testing.TB, name string) string {
	t.Helper()
	return installed(t, harness.Cache("kube", "control", "bin", name), "test-deps")
}

func installed(t testing.TB, path, target string) string {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run `make %s` first", err, target)
	}
	return path
}

// command gives a program none of the caller's proxies, credentials or configuration.
func command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = plainEnv()
	return cmd
}

func plainEnv() []string {
	return []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin", "HOME=" + os.TempDir(), "TMPDIR=" + os.TempDir()}
}

// run returns the output of a command that must succeed.
func run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	result := harness.Run(cmd)
	if result.Code != 0 {
		t.Fatalf("%s: %v", strings.Join(cmd.Args, " "), result)
	}
	return strings.TrimRight(result.Stdout, "\n")
}

// daemon is a program that runs until the tests end.
type daemon struct {
	log     string
	process *os.Process
	exited  chan struct{}
}

func startDaemon(t testing.TB, log string, cmd *exec.Cmd) *daemon {
	t.Helper()
	file, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	must(t, err)
	defer file.Close()
	cmd.Stdout, cmd.Stderr = file, file
	must(t, cmd.Start())
	d := &daemon{log: log, process: cmd.Process, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(d.exited)
	}()
	return d
}

func (d *daemon) stop() {
	_ = d.process.Signal(syscall.SIGTERM)
	<-d.exited
}

// await is harness.Eventually, but gives up at once if the daemon exits, and shows its log.
func (d *daemon) await(t testing.TB, check func() error) {
	t.Helper()
	done := false
	defer func() {
		if !done {
			t.Logf("%s:\n%s", filepath.Base(d.log), lastLines(d.log))
		}
	}()
	harness.Eventually(t, func() error {
		select {
		case <-d.exited:
			t.Fatal("the program has exited")
		default:
		}
		return check()
	})
	done = true
}

func lastLines(path string) string {
	const count = 60
	text, _ := os.ReadFile(path)
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}

func writeFile(t testing.TB, path string, data []byte) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
