package dataplane_test

import (
	"runtime"
	"testing"
)

// More commands than there are places to start in must all run together.
func TestLongCommandsKeepNoOtherFromStarting(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	var waiting []*command
	for range 2*runtime.NumCPU() + 2 {
		waiting = append(waiting, b.start("read line"))
	}
	equal(t, "output", b.exec("echo runs"), "runs")
	for _, c := range waiting {
		c.input("\n")
		c.wantExit(0)
	}
}
