// Package dashboard_test uses the dashboard in Chromium. The tests themselves are in dashboard.test.ts.
package dashboard_test

import (
	"testing"

	"torpor/test/clients"
	"torpor/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestInChromium(t *testing.T) {
	t.Log(clients.Run(t, clients.Newest.TypeScript(t, harness.Start(t), "dashboard.test.ts")))
}
