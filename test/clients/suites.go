package clients

import (
	"regexp"
	"strings"
	"testing"
)

var (
	pytestSummary = regexp.MustCompile(`(?m)^\d+ passed.*`)
	nodeSummary   = regexp.MustCompile(`(pass [1-9]\d*)\n. fail 0\n. cancelled 0\n. skipped 0`)
)

// Pytest runs Python tests, which must all pass.
func (r Release) Pytest(t testing.TB, server Server, args ...string) {
	t.Helper()
	output := Run(t, r.Python(t, server, append([]string{"-m", "pytest", "-q"}, args...)...))
	summary := pytestSummary.FindString(output)
	if summary == "" || strings.Contains(summary, "skipped") {
		t.Fatalf("pytest did not run every test:\n%s", output)
	}
	t.Log(summary)
}

// NodeTest runs a file of TypeScript tests, which must all pass.
func (r Release) NodeTest(t testing.TB, server Server, file string, args ...string) {
	t.Helper()
	cmd := r.TypeScript(t, server, file, args...)
	cmd.Env = append(cmd.Env, "NODE_OPTIONS=--test-reporter=spec")
	output := Run(t, cmd)
	summary := nodeSummary.FindStringSubmatch(output)
	if summary == nil {
		t.Fatalf("node did not run every test:\n%s", output)
	}
	t.Log(summary[1])
}
