package e2b_test

import (
	"os"
	"testing"

	"torpor/test/clients"
	"torpor/test/harness"
)

// long adds the pairings of client and mode that the usual runs leave out.
var long = os.Getenv("TORPOR_TEST_LONG") != ""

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
			clients.Newest.Pytest(t, s, args...)
		})
	}
}

func TestTypeScriptConformance(t *testing.T) {
	t.Parallel()
	s := withInterpreter(t, harness.Shared(t))
	for name, args := range map[string][]string{"plain": nil, "hibernated": {"--hibernate"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			clients.Newest.NodeTest(t, s, "typescript/conformance.ts", args...)
		})
	}
}

func TestSleep(t *testing.T) {
	t.Parallel()
	clients.Newest.NodeTest(t, harness.Shared(t), "typescript/sleep.ts")
}

func TestInterpreter(t *testing.T) {
	t.Parallel()
	clients.Newest.Pytest(t, withInterpreter(t, harness.Shared(t)), "interpreter")
}

func TestLangChainExample(t *testing.T) {
	t.Parallel()
	got := clients.Run(t, clients.Newest.Python(t, harness.Shared(t), harness.Root("examples", "langchain", "main.py")))
	if want := "before the edit: hello, world\nwhile the agent thinks: paused\nafter the edit: hello, Torpor\n"; got != want {
		t.Errorf("the example printed\n%s\nwant\n%s", got, want)
	}
}
