// Package templates tests builds on real sandboxes and a real registry, through the CLI and E2B's clients.
package templates

import (
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"torpor/test/harness"
	"torpor/test/isolate"
	"torpor/test/mocknet"
)

var internet *mocknet.Internet

func TestMain(m *testing.M) {
	isolate.EnterTests()
	var err error
	if internet, err = mocknet.Start(); err != nil {
		log.Fatal(err)
	}
	harness.Main(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type files map[string]string

// write puts the files in dir, and returns dir. Those that begin with #! are executable.
func (f files) write(t testing.TB, dir string) string {
	t.Helper()
	for name, text := range f {
		path, mode := filepath.Join(dir, name), os.FileMode(0o644)
		if strings.HasPrefix(text, "#!") {
			mode = 0o755
		}
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), mode))
	}
	return dir
}

func dockerfile(t testing.TB, text string) string {
	t.Helper()
	return files{"Dockerfile": text}.write(t, t.TempDir())
}

// build runs a build that must succeed, and returns its log.
func build(t testing.TB, s *harness.Server, args ...string) string {
	t.Helper()
	result := s.Try(append([]string{"template", "build"}, args...)...)
	if result.Code != 0 {
		t.Fatalf("template build %v: %v", args, result)
	}
	return result.Stderr
}

func prints(t *testing.T, s *harness.Server, id, line, want string) {
	t.Helper()
	if got := s.Exec(t, id, line); got != want {
		t.Errorf("%s\nprinted %q\nwant    %q", line, got, want)
	}
}

func mentions(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// serve answers HTTP on a mock host that guests can reach, and returns its address.
func serve(t *testing.T, handler http.Handler) string {
	t.Helper()
	return serveAt(t, mocknet.Public, handler)
}

func serveAt(t *testing.T, host string, handler http.Handler) string {
	t.Helper()
	var listener net.Listener
	must(t, internet.Inside(func() (err error) {
		listener, err = net.Listen("tcp4", host+":0")
		return err
	}))
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return "http://" + listener.Addr().String()
}
