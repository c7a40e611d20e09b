package lifecycle

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/host/capacity"
	"torpor/internal/sandbox"
)

const (
	// The guard looks more often once less than twice the margin is available.
	minPressureInterval = 100 * time.Millisecond
	maxPressureInterval = time.Second
	// pressureIdle is how long a sandbox must have been idle to be hibernated for another's sake.
	pressureIdle = 2 * maxSampleInterval
	// pressureRest is how long a job's timer waits for the memory that its sandbox gave up to be taken.
	pressureRest = 2 * time.Second
	// pressureRetryInterval is how long a sandbox that could not be saved is passed over.
	pressureRetryInterval = 30 * time.Second
)

// memoryGuard keeps the host from running out of memory, which would cost guests their processes.
type memoryGuard struct {
	memory      *capacity.Memory
	controllers *registry
	// failedAt holds the sandboxes that are being passed over.
	failedAt map[string]time.Time
}

func (g *memoryGuard) run(ctx context.Context) {
	for {
		interval := maxPressureInterval
		if g.memory.Room().Below(2) {
			interval = minPressureInterval
			g.relieve(ctx)
		}
		if !wait.For(ctx, interval) {
			return
		}
	}
}

// relieve hibernates the sandboxes that have been idle longest, until the margin is free again.
func (g *memoryGuard) relieve(ctx context.Context) {
	if !g.memory.Room().Below(1) {
		return
	}
	maps.DeleteFunc(g.failedAt, func(_ string, at time.Time) bool { return time.Since(at) > pressureRetryInterval })
	live := g.controllers.live()
	idleSince, rank := map[*controller]time.Time{}, map[*controller]int{}
	for _, c := range live {
		defer c.unref()
		idleSince[c] = c.idleAt(0)
		// A sandbox that a timer will soon wake again goes last.
		if timerDueWithin(c.current(), minHibernation) {
			rank[c] = 1
		}
	}
	slices.SortFunc(live, func(a, b *controller) int {
		return cmp.Or(cmp.Compare(rank[a], rank[b]), idleSince[a].Compare(idleSince[b]))
	})
	for _, c := range live {
		if !g.memory.Room().Below(1) {
			return
		}
		if _, failed := g.failedAt[c.id]; !failed && time.Since(idleSince[c]) >= pressureIdle {
			g.hibernate(ctx, c)
		}
	}
}

func (g *memoryGuard) hibernate(ctx context.Context, c *controller) {
	// The holder of the turn may itself be waiting for memory, as in a reboot.
	waiting, cancel := context.WithTimeout(ctx, maxPressureInterval/2)
	defer cancel()
	_ = c.do(waiting, turn{}, func(ctx context.Context) error {
		if sb := c.current(); !sb.State.Live() || sb.Hidden || !c.barIfIdle(ctx, pressureIdle) {
			return nil
		}
		rest := func(sb *sandbox.Sandbox) { sb.Timer.NotBefore = time.Now().Add(pressureRest) }
		if c.hibernate(ctx, sleep{cause: sandbox.CausePressure, yield: true, detail: "the host is short of memory", adjust: rest}) != nil {
			g.failedAt[c.id] = time.Now() // An event has the reason.
		}
		return nil
	})
}
