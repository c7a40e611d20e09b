package bench

import (
	"io/fs"
	"path/filepath"
	"time"

	"torpor/internal/archive/bucket"
	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

// laterSaveMiB is the most that a later save of a large sandbox may write: twice what changed, and 5 MiB.
const laterSaveMiB = 2*float64(large/units.MiB)/changedShare + 5

func wakeAgainst(r *run) {
	ids, largeID := makeOnBoth(r, func(side *run) string { return side.withMemory(small) }), r.withMemory(large)
	var now, before, largeWakes samples
	step := func(side *run, id string, into *samples) func() {
		return func() {
			side.timeWake(id, warm, into)()
			side.touchMemory(id) // Or its loading would run beside the next wake.
		}
	}
	for round := range r.rounds(15) {
		steps := []func(){step(r, ids.now, &now), step(r.before, ids.before, &before)}
		if round%2 == 0 {
			steps = append(steps, step(r, largeID, &largeWakes))
		}
		inTurn(round, steps...)
	}
	smallWakes := r.series("64MiB", now)
	r.compare("64MiB / before", smallWakes, r.series("64MiB, before", before), quotient(50), 0.5, "x")
	r.ratio(r.series("1GiB", largeWakes), smallWakes, 1.2)
}

func snapshotAgainst(r *run) {
	ids := makeOnBoth(r, func(side *run) string {
		id := side.withMemory(large)
		side.snapshot(id)
		return id
	})
	var written sizes
	r.against("stall of a later snapshot", 5, 0.15, func(side *run) time.Duration {
		id := *ids.of(side)
		start := side.written(id)
		side.changeMemory(id)
		stall := side.stallDuring(id, func() { side.snapshot(id) })
		r.sleep(time.Second)
		if side == r {
			written = append(written, side.written(id)-start)
		}
		return stall
	})
	r.size("written by a later snapshot", written, laterSaveMiB)
}

// archivedSnapshot uses a server of its own, since the others have no archive.
func archivedSnapshot(r *run) {
	dir := filepath.Join(r.dir, "archive")
	defer r.useOwnServer("archiving", "--archive", "file://"+dir)()
	if r.ctx.Err() != nil {
		return
	}
	defer r.clear()
	id := r.withMemory(large)
	snapshotAndSync := func() (stored int64) {
		r.snapshot(id)
		if r.ctx.Err() != nil || !r.ok(apiv1.Check(r.server.api.SyncArchive(r.ctx))) {
			return 0
		}
		r.ok(filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && !info.IsDir() {
				stored += info.Size()
			}
			return bucket.UnlessMissing(err)
		}))
		return stored
	}
	var sent sizes
	stored := snapshotAndSync()
	for range r.rounds(3) {
		r.changeMemory(id)
		earlier := stored
		stored = snapshotAndSync()
		sent = append(sent, stored-earlier)
	}
	r.size("sent for a later snapshot", sent, laterSaveMiB)
}

func hibernateAgainst(r *run) {
	ids := makeOnBoth(r, func(side *run) string {
		id := side.withMemory(large)
		side.hibernate(id)
		return id
	})
	r.against("a later hibernation", 5, 0.25, func(side *run) time.Duration {
		id := *ids.of(side)
		side.touchMemory(id)
		side.changeMemory(id)
		r.sleep(time.Second)
		defer r.sleep(settling)
		return timed(func() { side.hibernate(id) })
	})
}

func forkAgainst(r *run) {
	// loading is longer than any guest puts off the loading of its pages.
	const loading = 12 * time.Second
	var added sizes
	r.against("10 forks of 1GiB", 3, 0.3, func(side *run) time.Duration {
		defer side.clear()
		id := side.withMemory(large)
		_, alone := side.usage([]string{id})
		r.sleep(time.Second)
		var children []string
		taken := timed(func() { children = side.forkAndRun(id) })
		if side == r {
			r.sleep(loading)
			_, all := r.usage(append(children, id))
			added = append(added, all-alone)
		}
		return taken
	})
	r.size("memory that the 10 add", added, 2048)
}

func pausedMemoryAgainst(r *run) {
	held := makeOnBoth(r, func(side *run) (held sizes) {
		// They sleep by the default policy.
		var ids []string
		for range r.rounds(10) {
			ids = append(ids, side.create(apiv1.Policy{}))
			side.command(ids[len(ids)-1])
			r.sleep(time.Second)
		}
		for _, id := range ids {
			side.waitState(id, sandbox.Paused)
			_, memory := side.usage([]string{id})
			held = append(held, memory)
		}
		return held
	})
	r.size("a paused idle sandbox", held.now, noTarget)
	r.size("a paused idle sandbox, before", held.before, noTarget)
	addFigure(r, "a paused idle sandbox / before", held.now, held.before, func(now, before sizes) float64 { return now.median() / before.median() }, 1.25, "x")
}
