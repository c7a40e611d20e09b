// Package harness tests Torpor as its users meet it: it runs the built bin/torpor, with real
// sandboxes, and drives it through the CLI and HTTP. Every server is checked for leaks when its
// test ends, and its log is shown if the test failed.
package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"torpor/test/isolate"
)

// Patience bounds every wait. It is long because tests never assert speed.
const Patience = 4 * time.Minute

var (
	atExitMu sync.Mutex
	atExit   []func() error
)

// Main is the whole body of a TestMain. It runs the package in isolation.
func Main(m *testing.M) {
	isolate.EnterTests()
	code := m.Run()
	for _, finish := range atExit {
		if err := finish(); err != nil {
			fmt.Println("FAIL:", err)
			code = 1
		}
	}
	os.Exit(code)
}

func onExit(finish func() error) {
	atExitMu.Lock()
	defer atExitMu.Unlock()
	atExit = append(atExit, finish)
}

var checkout = sync.OnceValue(func() string {
	dir, _ := os.Getwd()
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "engine", "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
})

// Root returns a path within the checkout.
func Root(names ...string) string { return filepath.Join(checkout(), filepath.Join(names...)) }

// Cache returns a path within the directory that `make test-deps` fills.
func Cache(names ...string) string {
	dir := os.Getenv("TORPOR_CACHE")
	if dir == "" {
		dir = Root(".cache")
	}
	return filepath.Join(dir, filepath.Join(names...))
}

// Binary is the path of the built torpor.
func Binary() string { return Root("bin", "torpor") }

// Eventually polls until check returns nil, and fails the test with the last error if it never does.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	if err := poll(check); err != nil {
		t.Fatalf("after %v: %v", Patience, err)
	}
}

// Until is Eventually for a plain condition, which what describes.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Eventually(t, func() error {
		if holds() {
			return nil
		}
		return errors.New("still waiting until " + what)
	})
}

func poll(check func() error) error {
	deadline := time.Now().Add(Patience)
	for delay := 10 * time.Millisecond; ; delay = min(2*delay, 200*time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(delay)
	}
}
