package meter

import (
	"testing"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

func TestEachSizeCountsForItsOwnTime(t *testing.T) {
	w := newWorld(t)
	w.create("a", "red", nil)
	w.tick(0)
	w.burn("a", 10*time.Second)
	w.tick(20 * time.Second)
	w.change("a", sandbox.EventHibernate, sandbox.Hibernated)
	asleepAt := w.now
	// The meter sees none of this before its next round, and the sandbox never runs with the first of the two sizes.
	for _, size := range []sandbox.Resources{{CPUs: 1, MemoryBytes: units.GiB}, {CPUs: 4, MemoryBytes: 2 * units.GiB}} {
		sb := w.records["a"]
		sb.Resources, sb.StateSince = size, asleepAt
		w.records["a"] = sb
		w.change("a", sandbox.EventUpdate, sandbox.Hibernated)
	}
	w.now = w.now.Add(time.Second)
	w.change("a", sandbox.EventWake, sandbox.Running)
	w.burn("a", 20*time.Second)
	w.tick(10 * time.Second)
	w.change("a", sandbox.EventHibernate, sandbox.Hibernated)

	for _, wait := range []time.Duration{time.Second, 40 * day} { // The second is after the spans are rolled up.
		w.tick(wait)
		report := w.report(Query{})
		w.near("CPU time that it could have used", report.Total.AwakeCPUSeconds, 2*20+4*10)
		w.near("time at full load", report.Total.BusySeconds, 10.0/2+20.0/4)
		w.near("provisioned", report.Total.ProvisionedByteSeconds, float64(20*512*units.MiB+10*2*units.GiB))
		w.near("the present CPUs", float64(report.Rows[0].Account.CPUs), 4)
	}
}
