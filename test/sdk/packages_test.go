//go:build packages

package sdk

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"torpor/test/clients"
	"torpor/test/harness"
)

var installed = flag.String("installed", "", "the folder that install.sh filled")

// Each installation passes the library's whole suite, with nothing of the checkout on its path.
func TestInstalled(t *testing.T) {
	for _, source := range []string{"path", "package"} {
		dir := filepath.Join(*installed, source)
		must(t, os.CopyFS(filepath.Join(dir, "tests"), os.DirFS(".")))
		run := func(t *testing.T, program string, args ...string) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), program, args...)
			cmd.Dir, cmd.Env = dir, newTeam(t)
			t.Log(clients.Run(t, cmd))
		}
		t.Run("python/"+source, func(t *testing.T) { run(t, filepath.Join(dir, "venv", "bin", "pytest"), "-q", "tests/python") })
		t.Run("node/"+source, func(t *testing.T) {
			run(t, harness.Cache("e2b", "nodejs", "bin", "node"), "--test-reporter=dot", "tests/typescript/library.ts")
		})
	}
}
