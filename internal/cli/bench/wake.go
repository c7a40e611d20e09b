package bench

import (
	"os"
	"slices"
	"time"
)

// cache is the state of the page cache in which a memory image is restored.
type cache struct {
	name    string
	prepare func(*os.File) error
}

var (
	warm   = cache{"warm", readAll}
	caches = []cache{warm, {"cold", evict}}
)

func (r *run) putToSleep(id string, c cache) {
	r.sleep(settling)
	r.hibernate(id)
	dir := r.server.data.Memory(r.record(id).Saved.Memory)
	if r.ctx.Err() == nil {
		r.ok(eachFile(dir, c.prepare))
	}
	r.sleep(settling)
}

// timeWake returns a step for inTurn.
func (r *run) timeWake(id string, c cache, into *samples) func() {
	return func() {
		r.putToSleep(id, c)
		into.time(func() { r.command(id) })
	}
}

func wake(r *run) {
	id, guest := r.withMemory(small), r.newStockGuest()
	guest.start()
	guest.exec(allocateLine(small))
	for _, c := range caches {
		var ours, theirs samples
		for round := range r.rounds(20) {
			inTurn(round, r.timeWake(id, c, &ours), func() {
				r.sleep(settling)
				guest.save()
				r.ok(eachFile(guest.image, c.prepare))
				r.sleep(settling)
				theirs.time(guest.start)
			})
		}
		r.ratio(r.series("64MiB, "+c.name, ours), r.series("baseline, "+c.name, theirs), 0.75)
	}
}

func wakeLarge(r *run) {
	smallID, largeID := r.withMemory(small), r.withMemory(large)
	for _, c := range caches {
		var smallWakes, largeWakes, touches samples
		for round := range r.rounds(5) {
			inTurn(round, r.timeWake(smallID, c, &smallWakes), func() {
				r.timeWake(largeID, c, &largeWakes)()
				touches.time(func() { r.touchMemory(largeID) })
			})
		}
		r.ratio(r.series("1GiB, "+c.name, largeWakes), r.series("64MiB, "+c.name, smallWakes), 2)
		r.series("then reading every page, "+c.name, touches)
	}
}

func wakeFiles(r *run) {
	plainID, fullID := r.withMemory(small), r.withMemory(small)
	r.exec(fullID, `python3 -c '
import os
for folder in range(200):
    os.makedirs(f"files/{folder}")
    for file in range(1000):
        with open(f"files/{folder}/{file}", "w") as out:
            out.write("text")'`)
	var plain, full samples
	for round := range r.rounds(10) {
		inTurn(round, r.timeWake(plainID, warm, &plain), r.timeWake(fullID, warm, &full))
	}
	r.ratio(r.series("200,000 files", full), r.series("no files", plain), 1.25)
}

func wakeCrowd(r *run) {
	ids, guests := r.crowd(crowdSize), make([]*stockGuest, crowdSize)
	r.inBatches(crowdSize, func(i int) { r.hibernate(ids[i]) })
	r.baseline()
	r.inBatches(crowdSize, func(i int) {
		guests[i] = r.newStockGuest()
		guests[i].start()
		guests[i].save()
	})
	var each, ours, theirs samples
	for round := range r.rounds(2) {
		inTurn(round, func() {
			r.sleep(3 * time.Second)
			taken := together(crowdSize, func(i int) { r.command(ids[i]) })
			each, ours = append(each, taken...), append(ours, slices.Max(taken))
			r.inBatches(crowdSize, func(i int) { r.hibernate(ids[i]) })
		}, func() {
			r.sleep(3 * time.Second)
			theirs = append(theirs, slices.Max(together(crowdSize, func(i int) { guests[i].start() })))
			r.inBatches(crowdSize, func(i int) { guests[i].save() })
		})
	}
	r.series("each of 100", each)
	r.ratio(r.series("all 100", ours), r.series("baseline, all 100", theirs), 0.75)
}
