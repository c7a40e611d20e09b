package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	dutyWindow = 24 * time.Hour
	dutyLife   = 30 * time.Second
	// unknownCPUs is assumed of a tenant that has not been measured, which is thus spread.
	unknownCPUs = 0.25
)

// demand remembers what this worker has learnt and decided since the others last reported their load.
type demand struct {
	mu     sync.Mutex
	duties map[string]duty // by team
	placed []placed
}

type duty struct {
	cpus float64
	at   time.Time
}

type placed struct {
	worker string
	need   need
	at     time.Time
}

// busyCPUs returns the sandbox's own duty cycle, or else its team's.
func (m *Member) busyCPUs(ctx context.Context, sb sandbox.Sandbox) float64 {
	since := time.Now().Add(-dutyWindow)
	if sb.ID != "" {
		if cpus, known, _ := m.opts.Store.BusyCPUs(ctx, sb.Team, sb.ID, since); known {
			return cpus
		}
	}
	d := &m.demand
	d.mu.Lock()
	team := d.duties[sb.Team]
	d.mu.Unlock()
	if time.Since(team.at) < dutyLife {
		return team.cpus
	}
	cpus, known, _ := m.opts.Store.BusyCPUs(ctx, sb.Team, "", since)
	if !known {
		return unknownCPUs // This is not remembered, since a new team is measured within seconds.
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.duties == nil {
		d.duties = map[string]duty{}
	}
	d.duties[sb.Team] = duty{cpus, time.Now()}
	return cpus
}

// choose adds recent choices to the workers' loads, or a burst of sandboxes would all go to one worker.
func (d *demand) choose(n need, workers []store.Worker, reportedWithin time.Duration) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.placed = slices.DeleteFunc(d.placed, func(p placed) bool { return time.Since(p.at) > reportedWithin })
	for _, p := range d.placed {
		if i := slices.IndexFunc(workers, func(w store.Worker) bool { return w.ID == p.worker }); i >= 0 {
			load := &workers[i].Load
			load.Sandboxes, load.BusyCPUs, load.FreeBytes = load.Sandboxes+1, load.BusyCPUs+p.need.busyCPUs, load.FreeBytes-p.need.memory
		}
	}
	chosen := n.best(workers).ID
	d.placed = append(d.placed, placed{chosen, n, time.Now()})
	return chosen
}
