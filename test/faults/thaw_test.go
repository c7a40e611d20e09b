package faults

import (
	"path/filepath"
	"testing"

	"torpor/test/harness"
)

// A request that thaws a sandbox is served before the wake is stored, so it never learns of a fault there.
func TestThawByARequestIsStoredInTheEnd(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, fault := range []struct{ point, order string }{{"thaw.commit", "fail"}, {"thaw.commit", "kill"}, {"thaw.committed", "kill"}} {
		tr := &trial{rig: r, t: t}
		tr.write(r.subject, paused)
		writeFile(t, filepath.Join(r.orders, "retry.commit"), "fail")
		writeFile(t, filepath.Join(r.orders, fault.point), fault.order)
		done := make(chan harness.Result, 1)
		go func() { done <- r.Try("exec", r.subject.id, "--", "true") }()
		if fault.order == "kill" {
			r.WaitExit(t)
			r.Start(t)
		}
		if result := <-done; fault.order == "fail" {
			if result.Code != 0 {
				t.Fatal(result)
			}
			harness.Until(t, "the wake is stored", func() bool { return len(tr.ids("ls", "--state", "running")) == 1 })
		}
		tr.state(r.subject)
		tr.survive(r.subject)
	}
}
