package harness

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// LaterBuild returns the variable that gives a server an engine and an agent with other digests. The
// engine has another version too, so it refuses the memory images of this build's.
func LaterBuild(t testing.TB) string {
	t.Helper()
	built, dir := Root("bin", "libexec", "torpor"), filepath.Join(t.TempDir(), "libexec")
	fields := strings.Fields(Run(exec.Command(filepath.Join(built, "engine", "runsc"), "--version")).Stdout)
	if len(fields) < 3 {
		t.Fatalf("runsc --version printed %v", fields)
	}
	if err := os.CopyFS(dir, os.DirFS(built)); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"runsc", "gvisor-bin/gvisor_sentry"} {
		Rewrite(t, filepath.Join(dir, "engine", name), func(program []byte) []byte {
			return bytes.ReplaceAll(program, []byte(fields[2]), []byte("v9"+fields[2][2:]))
		})
	}
	Rewrite(t, filepath.Join(dir, "torpor-guest"), func(program []byte) []byte { return append(program, "later"...) })
	return "TORPOR_LIBEXEC=" + dir
}

// Rewrite changes the contents of a file.
func Rewrite(t testing.TB, path string, change func([]byte) []byte) {
	t.Helper()
	content, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(path, change(content), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}
