// Package clients runs programs that use E2B's published clients against a test server.
// `make clients` installs them.
package clients

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// timeLimit only ends a program that hangs.
const timeLimit = 8 * time.Minute

// Release is one pinned set of clients.
type Release string

// Newest is the latest of each client, and YearOld is each as it was a year before.
const (
	Newest  Release = "new"
	YearOld Release = "old"
)

// Server gives the variables that point clients at it.
type Server interface{ Env() []string }

// Python returns a command that runs Python with args. It can import e2b, e2b_code_interpreter
// and pytest.
func (r Release) Python(t testing.TB, server Server, args ...string) *exec.Cmd {
	t.Helper()
	return command(t, server, installed(t, "python-"+string(r), "bin", "python"), args...)
}

// TypeScript returns a command that runs the file. It can import e2b, @e2b/code-interpreter and
// the files beside it.
func (r Release) TypeScript(t testing.TB, server Server, file string, args ...string) *exec.Cmd {
	t.Helper()
	// Node.js looks for packages above the importing file, so the program runs from a copy.
	dir := t.TempDir()
	must(t, os.CopyFS(filepath.Join(dir, "src"), os.DirFS(filepath.Dir(file))))
	must(t, os.Symlink(installed(t, "node-"+string(r), "node_modules"), filepath.Join(dir, "node_modules")))
	must(t, os.WriteFile(filepath.Join(dir, "package.json"), []byte(`{"type":"module"}`), 0o600))
	return node(t, server, filepath.Join(dir, "src", filepath.Base(file)), args)
}

// CLI returns a command that runs E2B's command-line client.
func (r Release) CLI(t testing.TB, server Server, args ...string) *exec.Cmd {
	t.Helper()
	return node(t, server, installed(t, "node-"+string(r), "node_modules", ".bin", "e2b"), args)
}

// Run runs cmd and returns its standard output. If it fails, so does the test, with all that it printed.
func Run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%.200s: %v\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String()
}

func node(t testing.TB, server Server, script string, args []string) *exec.Cmd {
	t.Helper()
	return command(t, server, installed(t, "nodejs", "bin", "node"), append([]string{"--no-warnings", script}, args...)...)
}

func command(t testing.TB, server Server, program string, args ...string) *exec.Cmd {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), timeLimit)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = 5 * time.Second
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH")}, server.Env()...)
	cmd.Env = append(cmd.Env,
		"HOME="+t.TempDir(), "NO_UPDATE_NOTIFIER=1", "NO_COLOR=1", "PYTHONUNBUFFERED=1",
		"PYTHONPYCACHEPREFIX="+filepath.Join(installed(t), "bytecode"),
		"NODE_COMPILE_CACHE="+filepath.Join(installed(t), "bytecode"))
	requireLoopback(t, cmd.Env)
	return cmd
}

// requireLoopback stops a test before a client can fall back to E2B's cloud.
func requireLoopback(t testing.TB, env []string) {
	t.Helper()
	values := map[string]string{}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	for _, name := range []string{"E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"} {
		address, err := url.Parse(values[name])
		if err != nil || (address.Hostname() != "127.0.0.1" && address.Hostname() != "localhost") {
			t.Fatalf("%s = %q, want a loopback address", name, values[name])
		}
	}
	if values["E2B_DOMAIN"] == "" {
		t.Fatal("E2B_DOMAIN is not set")
	}
}

// installed returns a path within the directory that `make clients` fills.
func installed(t testing.TB, names ...string) string {
	t.Helper()
	cache := os.Getenv("TORPOR_CACHE")
	if cache == "" {
		cache = filepath.Join(repositoryRoot(t), ".cache")
	}
	path := filepath.Join(append([]string{cache, "e2b"}, names...)...)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run `make clients`", err)
	}
	return path
}

func repositoryRoot(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	must(t, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
