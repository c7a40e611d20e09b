// Package e2b_test runs E2B's published clients against a real server.
package e2b_test

import (
	"log"
	"testing"

	"torpor/test/harness"
	"torpor/test/isolate"
	"torpor/test/mocknet"
)

func TestMain(m *testing.M) {
	isolate.EnterTests()
	mocknet.Names[tlsDomain] = "127.0.0.1"
	if _, err := mocknet.Start(); err != nil {
		log.Fatal(err)
	}
	harness.Main(m)
}
