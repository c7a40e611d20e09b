// Package teams tests what lets several people and agents share a server: keys, quotas, threads and MCP.
package teams

import (
	"testing"

	"torpor/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// join returns a client with a new key, which the operator makes.
func join(t *testing.T, operator *harness.Server, team, role string) *harness.Server {
	t.Helper()
	return operator.As(operator.CLI(t, "key", "create", "--team", team, "--role", role))
}

func keyID(t *testing.T, client *harness.Server) string {
	t.Helper()
	return client.HTTP(t, "GET", "/torpor/v1/server", nil).Object(t).String("keyId")
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}
