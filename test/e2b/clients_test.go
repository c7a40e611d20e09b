package e2b_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"torpor/test/clients"
	"torpor/test/harness"
)

var (
	// long adds the pairings of client and mode that the usual runs leave out.
	long = os.Getenv("TORPOR_TEST_LONG") != ""

	pytestSummary = regexp.MustCompile(`(?m)^\d+ passed.*`)
	nodeSummary   = regexp.MustCompile(`(pass [1-9]\d*)\n. fail 0\n. cancelled 0\n. skipped 0`)
)

func pytest(t *testing.T, release clients.Release, s clients.Server, args ...string) {
	t.Helper()
	output := clients.Run(t, release.Python(t, s, append([]string{"-m", "pytest", "-q"}, args...)...))
	summary := pytestSummary.FindString(output)
	if summary == "" || strings.Contains(summary, "skipped") {
		t.Fatalf("pytest did not run every test:\n%s", output)
	}
	t.Log(summary)
}

func nodeTest(t *testing.T, release clients.Release, s clients.Server, file string, args ...string) {
	t.Helper()
	cmd := release.TypeScript(t, s, file, args...)
	cmd.Env = append(cmd.Env, "NODE_OPTIONS=--test-reporter=spec")
	output := clients.Run(t, cmd)
	summary := nodeSummary.FindStringSubmatch(output)
	if summary == nil {
		t.Fatalf("node did not run every test:\n%s", output)
	}
	t.Log(summary[1])
}

// withInterpreter waits for the interpreter's template, for which a client's 60 s would be too
// short on a loaded machine.
func withInterpreter(t *testing.T, s *harness.Server) *harness.Server {
	t.Helper()
	s.CLI(t, "rm", s.CLI(t, "create", "--template", "code-interpreter-v1"))
	return s
}

func TestPythonConformance(t *testing.T) {
	t.Parallel()
	s := withInterpreter(t, harness.Shared(t))
	runs := map[string][]string{"async": {"python", "--async"}, "sync-hibernated": {"python", "--hibernate"}}
	if long {
		runs["sync"], runs["async-hibernated"] = []string{"python"}, []string{"python", "--async", "--hibernate"}
	}
	for name, args := range runs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pytest(t, clients.Newest, s, args...)
		})
	}
}

func TestTypeScriptConformance(t *testing.T) {
	t.Parallel()
	s := withInterpreter(t, harness.Shared(t))
	for name, args := range map[string][]string{"plain": nil, "hibernated": {"--hibernate"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodeTest(t, clients.Newest, s, "typescript/conformance.ts", args...)
		})
	}
}

func TestSleep(t *testing.T) {
	t.Parallel()
	nodeTest(t, clients.Newest, harness.Shared(t), "typescript/sleep.ts")
}

func TestInterpreter(t *testing.T) {
	t.Parallel()
	pytest(t, clients.Newest, withInterpreter(t, harness.Shared(t)), "interpreter")
}

func TestLangChainExample(t *testing.T) {
	t.Parallel()
	got := clients.Run(t, clients.Newest.Python(t, harness.Shared(t), harness.Root("examples", "langchain", "main.py")))
	if want := "before the edit: hello, world\nwhile the agent thinks: paused\nafter the edit: hello, Torpor\n"; got != want {
		t.Errorf("the example printed\n%s\nwant\n%s", got, want)
	}
}
