//go:build packages

package sdk

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"torpor/test/clients"
	"torpor/test/harness"
)

var installed = flag.String("installed", "", "the folder that install.sh filled")

// Each installation passes the library's whole suite, with nothing of the checkout on its path.
func TestInstalled(t *testing.T) {
	t.Parallel()
	t.Run("readme", func(t *testing.T) {
		program := blocks(t, "python", "README.md")[0]
		must(t, os.WriteFile(filepath.Join(*installed, "demo.py"), []byte(program), 0o600))
		_, lines, _ := strings.Cut(blocks(t, "sh", "README.md")[1], "\n")
		cmd := exec.CommandContext(t.Context(), "bash", "-ec", `sudo() { "$@"; }; `+lines) // The test is root already.
		cmd.Dir, cmd.Env = *installed, []string{"PATH=" + harness.Root("bin") + ":" + os.Getenv("PATH"), "TORPOR_DATA=" + harness.Shared(t).Data}
		wantAsCommented(t, program, clients.Run(t, cmd))
	})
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

// E2B's own calls are tested in test/e2b. Here the same suites get the libraries' classes in place of E2B's.
func TestE2BsSuites(t *testing.T) {
	t.Parallel()
	env := environment(append(harness.Shared(t).Env(), pythonSource()))
	t.Run("python", func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		const plugin = "import e2b, torpor\ne2b.Sandbox, e2b.AsyncSandbox = torpor.Sandbox, torpor.AsyncSandbox\n"
		must(t, os.WriteFile(filepath.Join(dir, "switch.py"), []byte(plugin), 0o600))
		for _, mode := range []string{"--color=no", "--async"} {
			clients.Newest.Pytest(t, append(slices.Clone(env), pythonSource()+":"+dir), harness.Root("test", "e2b", "python"),
				"-p", "switch", "-k", "not test_code.py and not test_completeness.py", mode)
		}
	})
	t.Run("typescript", func(t *testing.T) {
		t.Parallel()
		dir := besideTheLibrary(t)
		suite, _ := filepath.Glob(harness.Root("test", "e2b", "typescript", "*.ts"))
		for _, path := range suite {
			text, err := os.ReadFile(path)
			must(t, err)
			must(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte(strings.ReplaceAll(string(text), `from "e2b"`, `from "torpor"`)), 0o600))
		}
		must(t, os.WriteFile(filepath.Join(dir, "all.ts"), []byte(`import "./sandbox.ts"; import "./commands.ts"; import "./files.ts";`), 0o600))
		clients.Newest.NodeTest(t, env, filepath.Join(dir, "all.ts"))
	})
}
