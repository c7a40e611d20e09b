package bench

import (
	"time"

	"torpor/internal/host/disk"
	"torpor/internal/web/apiv1"
)

func create(r *run) {
	// The warm pool fills only on demand, so the first two creates show what a new user waits for.
	var first, ours, theirs samples
	r.baseline()
	timeCreate := func(into *samples, size apiv1.Resources) {
		var id string
		into.time(func() {
			id = r.createSized(alwaysAwake, size)
			r.command(id)
		})
		r.remove(id)
	}
	size := apiv1.Resources{Processes: 4000} // No other case has asked for this size.
	for range 2 {
		timeCreate(&first, size)
	}
	for round := range r.rounds(20) {
		inTurn(round, func() {
			r.sleep(time.Second)
			timeCreate(&ours, size)
		}, func() {
			guest := r.newStockGuest()
			r.sleep(time.Second)
			theirs.time(guest.start)
			r.ok(guest.end())
		})
	}
	r.series("before the pool fills", first)
	r.ratio(r.series("create", ours), r.series("baseline boot", theirs), 0.3)
}

func fork(r *run) {
	emptyID, fullID := r.create(alwaysAwake), r.create(alwaysAwake)
	r.exec(fullID, "mkdir files && head -c 1000000000 /dev/urandom | split -b 1000000 - files/ && sync files/*")
	free := func() int64 {
		space, err := disk.SpaceOf(r.server.data.Join("disks"))
		r.ok(err)
		return space.Free
	}
	timeFork := func(id string, into *samples) (used int64) {
		r.sleep(2 * time.Second)
		before := free()
		var children []string
		into.time(func() { children = r.forkAndRun(id) })
		used = before - free()
		together(len(children), func(i int) { r.remove(children[i]) })
		return used
	}
	var empty, full samples
	var most int64
	for round := range r.rounds(5) {
		inTurn(round, func() { timeFork(emptyID, &empty) }, func() { most = max(most, timeFork(fullID, &full)) })
	}
	r.ratio(r.series("10, with 1GB of files", full), r.series("10, with none", empty), 1.25)
	r.atMost("disk that the 10 add", float64(most)/1e6, 100, "MB")
}
