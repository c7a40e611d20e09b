package faults

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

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

// A blank guest reads its image before the record spends it. If it also ran, a crash would leave a
// valid image beside a disk that has moved on.
func TestABlankGuestRunsOnlyOnceItsImageIsSpent(t *testing.T) {
	t.Parallel()
	tr := &trial{rig: newRig(t), t: t}
	id := tr.subject.id
	tr.Exec(t, id, "while sleep 0.05; do echo >>ticks; done >/dev/null 2>&1 & until [ -e ticks ]; do sleep 0.05; done")
	tr.CLI(t, "hibernate", id)
	tr.fillPool(func() { tr.write(tr.subject, asleep) }, func(pool harness.Pool) bool { return pool.Blank > 0 })
	ticks := func() int64 {
		paths, _ := filepath.Glob(filepath.Join(tr.Data, "run/guests/*/disk/root/home/user/ticks"))
		if len(paths) != 1 {
			t.Fatalf("want the one mounted disk, found %v", paths)
		}
		info, err := os.Stat(paths[0])
		if err != nil {
			t.Fatal(err)
		}
		return info.Size()
	}

	order := filepath.Join(tr.orders, "spend.commit")
	writeFile(t, filepath.Join(tr.orders, "trace"), "")
	writeFile(t, order, "stall")
	done := make(chan harness.Result, 1)
	go func() { done <- tr.Try("resume", id) }()
	harness.Until(t, "the wake stalls", func() bool { return slices.Contains(tr.passed(), step{point: "spend.commit"}) })
	before := ticks()
	time.Sleep(2 * time.Second)
	if after := ticks(); after != before || !slices.Contains(tr.passed(), step{point: "start.reading"}) {
		t.Errorf("the file went from %d to %d bytes, after the steps %v", before, after, tr.passed())
	}
	if err := os.Remove(order); err != nil {
		t.Fatal(err)
	}
	if result := <-done; result.Code != 0 {
		t.Fatal(result)
	}
	harness.Until(t, "the guest runs", func() bool { return ticks() > before })
}
