package cluster

import (
	"fmt"
	"strings"
	"testing"

	"torpor/test/harness"
)

// giveSecret gives a sandbox a secret and a variable, and returns a check that it has used them so many times.
// No mock host serves HTTPS here, so the record shows that the worker could decrypt the secret, and the
// proxy's own answer that the guest trusts it.
func giveSecret(t *testing.T, f *fleet, id string) (check func(uses int)) {
	set := f.Command("secret", "set", "api")
	set.Stdin = strings.NewReader("a-secret-value")
	must(t, wantResult(harness.Run(set), "api is at version 1\n"))
	f.CLI(t, "update", id, "--secret", "TOKEN=api@www.one.test", "--env", "MINE=kept")
	return func(uses int) {
		t.Helper()
		f.WantOutput(t, id, `echo $MINE; curl -sS -H "Authorization: $TOKEN" https://www.one.test/`, "kept\nTorpor: www.one.test could not be reached, or broke off")
		harness.Eventually(t, func() error {
			if lines := f.List(t, "connections", id); strings.Count(fmt.Sprint(lines), "secrets:[api]") != uses {
				return fmt.Errorf("want %d uses of the secret in %v", uses, lines)
			}
			return nil
		})
	}
}
