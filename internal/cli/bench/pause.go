package bench

import (
	"fmt"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

const crowdSize = 100

func pausedCommand(r *run) {
	for _, bytes := range []int64{small, large} {
		id, size := r.withMemory(bytes), units.FormatSize(bytes)
		var running, paused samples
		// The pause comes after a gap too, or it would cut short what follows the last command.
		command := func(into *samples, before func(string)) func() {
			return func() {
				r.sleep(gap)
				before(id)
				r.sleep(gap / 2)
				into.time(func() { r.command(id) })
			}
		}
		for round := range r.rounds(200) {
			inTurn(round, command(&running, func(string) {}), command(&paused, r.pause))
		}
		before, after := r.series("running, "+size, running), r.series("paused, "+size, paused)
		r.compare("added at p50, "+size, after, before, difference(50), 2, "ms")
		r.compare("added at p99, "+size, after, before, difference(99), 10, "ms")
		r.clear()
	}
}

func pausedCrowd(r *run) {
	ids := r.crowd(crowdSize)
	var running, paused samples
	commands := func(into *samples) {
		r.sleep(time.Second)
		*into = append(*into, together(len(ids), func(i int) { r.command(ids[i]) })...)
	}
	for round := range r.rounds(6) {
		inTurn(round, func() { commands(&running) }, func() {
			r.sleep(time.Second)
			r.inBatches(len(ids), func(i int) { r.pause(ids[i]) })
			commands(&paused)
		})
	}
	before, after := r.series("100 running", running), r.series("100 paused", paused)
	r.compare("paused / running, at p99", after, before, quotient(99), 1.25, "x")
}

func idleCrowd(r *run) {
	const count, length = 200, 2 * time.Minute
	ids := r.crowd(count)
	watch := func(state string) (time.Duration, int64) {
		r.sleep(5 * time.Second)
		before, _ := r.usage(ids)
		r.sleep(length)
		after, memory := r.usage(ids)
		r.figure(fmt.Sprintf("CPU of the server and %d %s, in %s", count, state, units.FormatDuration(length)), (after - before).Seconds(), "s")
		return after - before, memory
	}
	awake, _ := watch("awake")
	// Both measurements begin just after a command, as idleness does.
	r.inBatches(count, func(i int) {
		r.command(ids[i])
		r.setPolicy(ids[i], apiv1.Policy{AutoPause: "2s"})
	})
	for _, id := range ids {
		r.waitState(id, sandbox.Paused)
	}
	paused, memory := watch("paused")
	r.atMost("CPU, paused / awake", float64(paused)/float64(awake), 0.5, "x")
	r.atMost("memory of each paused sandbox", mebibytes(memory)/count, 45, "MiB")
}
