package faults

import (
	"os"
	"path/filepath"
	"slices"

	"torpor/test/harness"
)

// poolPoint comes before the server starts a guest ahead. Such a start passes the same points as a
// sandbox's, and would take the fault that was meant for it. It also changes which steps the next
// operation passes. So a rig refuses this point, and lets it pass only between operations.
const poolPoint = "pool.fill"

// fillPool lets the server start guests ahead, one at a time, until there are enough. start must
// start a sandbox of the kind that is wanted, since a pool holds only what was asked for twice.
func (tr *trial) fillPool(start func(), enough func(harness.Pool) bool) {
	t := tr.t
	t.Helper()
	if !enough(tr.Pool(t)) {
		start()
		start()
	}
	for pool := tr.Pool(t); !enough(pool); pool = tr.Pool(t) {
		// The order is renamed into place, since the server would pass an empty one too.
		order := filepath.Join(tr.orders, poolPoint)
		writeFile(t, order+".new", "pass refuse")
		if err := os.Rename(order+".new", order); err != nil {
			t.Fatal(err)
		}
		harness.Until(t, "one more guest is ready", func() bool { return tr.Pool(t).Guests() > pool.Guests() })
	}
}

func tryCreateFromThePool(tr *trial) {
	tr.fillPool(
		func() { tr.CLI(tr.t, "rm", tr.CLI(tr.t, slices.Concat([]string{"create"}, small)...)) },
		func(pool harness.Pool) bool { return pool.Booted > 0 })
	tryCreate(tr)
}

func tryWakeFromThePool(tr *trial) {
	tr.fillPool(
		func() { tr.write(tr.subject, asleep) },
		func(pool harness.Pool) bool { return pool.Blank > 0 })
	tryWake(asleep)(tr)
}
