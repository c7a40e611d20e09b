package bench

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

func hibernate(r *run) {
	id, path, piece := r.withMemory(large), filepath.Join(r.dir, "written"), newNoise()
	// This is long enough for the pages of the last wake to load.
	const loading = 3 * time.Second
	var saves, writes, waits samples
	for round := range r.rounds(5) {
		inTurn(round, func() {
			saves.time(func() { r.hibernate(id) })
			r.command(id)
			r.sleep(loading)
		}, func() {
			writes.time(func() { r.ok(writeAndSync(path, piece, large)) })
			r.ok(os.Remove(path))
			r.sleep(loading)
		})
	}
	whole := r.series("hibernate 1GiB", saves)
	r.ratio(whole, r.series("write and sync 1GiB", writes), 1.5)

	// Requests arrive at points spread over a hibernation that idleness began.
	const idle = 2 * time.Second
	points := r.capped(8)
	for point := range r.rounds(points) {
		r.setPolicy(id, apiv1.Policy{HibernateAfter: idle.String()})
		r.command(id)
		seen := len(r.events(id))
		r.sleep(idle + time.Duration(whole.P50*float64(time.Millisecond)*(float64(point)+0.5)/float64(points)))
		wait := timed(func() { r.command(id) })
		r.setPolicy(id, alwaysAwake)
		r.sleep(loading)
		// A request that came too early met no hibernation, and is left out. A late one counts, as an ordinary
		// wake.
		for i, event := range r.events(id) {
			if i >= seen && event.Type == string(sandbox.EventHibernate) {
				waits = append(waits, wait)
			}
		}
	}
	if len(waits) == 0 {
		r.ok(errors.New("no request met a hibernation"))
	}
	r.ratio(r.series("request meanwhile", waits), whole, 0.1)
}
