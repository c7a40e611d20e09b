package lifecycle

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/host/cgroup"
	"torpor/internal/sandbox"
)

const (
	// Memory is short when less than an eighth of it is available, within these bounds.
	minSpareMemory = 256 * units.MiB
	maxSpareMemory = 8 * units.GiB
	// guestMemory is about what a guest takes before it has run anything.
	guestMemory = 48 * units.MiB

	// The guard looks more often once less than twice the spare memory is available.
	minPressureGap = 100 * time.Millisecond
	maxPressureGap = time.Second
	// pressureIdle is how long a sandbox must have been idle to be hibernated for another's sake.
	pressureIdle = 2 * maxSampleGap
	// memoryPatience is how long a start waits for other sandboxes to fall idle and make room.
	memoryPatience = 20 * time.Second
	// pressureRest is how long a job's timer waits for the memory that its sandbox gave up to be taken.
	pressureRest = 2 * time.Second
	// pressureRetryGap is how long a sandbox that could not be saved is passed over.
	pressureRetryGap = 30 * time.Second
)

// memoryGuard keeps the host from running out of memory, which would cost guests their processes.
type memoryGuard struct {
	// claimed is what the guests that are starting will take, and wanted what those that wait will.
	claimed, wanted atomic.Int64
	// mu makes looking and claiming one step.
	mu sync.Mutex
	// failedAt holds the sandboxes that are being passed over. Only guardMemory uses it.
	failedAt map[string]time.Time
}

// measure returns the memory that nothing has claimed, and how much of it should stay so. Memory
// that cannot be measured is taken to be plentiful.
func (g *memoryGuard) measure() (available, spare int64) {
	total, available, err := cgroup.HostMemory()
	if err != nil {
		return 1 << 60, 0
	}
	return available - g.claimed.Load(), min(maxSpareMemory, max(minSpareMemory, total/8), total/4)
}

func (g *memoryGuard) isShort() bool {
	available, spare := g.measure()
	return available-g.wanted.Load() < spare
}

// claimMemory sets memory aside for a guest that is about to start with so much of its own. If
// that would take over half of what is spare, it waits for idle sandboxes to be hibernated.
func (m *Manager) claimMemory(ctx context.Context, saved int64) (release func(), err error) {
	guard, size := &m.memory, max(saved, guestMemory)
	claim := func() (missing int64) {
		guard.mu.Lock()
		defer guard.mu.Unlock()
		available, spare := guard.measure()
		if missing = size + spare/2 - available; missing <= 0 {
			guard.claimed.Add(size)
		}
		return missing
	}
	release = func() { guard.claimed.Add(-size) }
	missing := claim()
	if missing <= 0 {
		return release, nil
	}
	guard.wanted.Add(size)
	defer guard.wanted.Add(-size)
	// The patience counts from the last time that room was made.
	for least, since := missing, time.Now(); time.Since(since) < memoryPatience; {
		if !wait.For(ctx, minPressureGap) {
			return nil, context.Cause(ctx)
		}
		if missing = claim(); missing <= 0 {
			return release, nil
		}
		if missing < least-guestMemory/2 || len(m.saves) > 0 {
			least, since = min(least, missing), time.Now()
		}
	}
	return nil, sandbox.Errorf(sandbox.Exhausted, "the host lacks %s of memory, and has no idle sandbox left to hibernate: "+
		"try again when others have finished, or hibernate one", units.FormatSize(max(missing, units.MiB)))
}

// guardMemory hibernates idle sandboxes whenever memory is short, until Shutdown.
func (m *Manager) guardMemory() {
	m.memory.failedAt = map[string]time.Time{}
	for {
		gap := maxPressureGap
		if available, spare := m.memory.measure(); available-m.memory.wanted.Load() < 2*spare {
			gap = minPressureGap
			m.relievePressure(m.life)
		}
		if !wait.For(m.life, gap) {
			return
		}
	}
}

// relievePressure hibernates the sandboxes that have been idle longest, until memory is no longer short.
func (m *Manager) relievePressure(ctx context.Context) {
	if !m.memory.isShort() {
		return
	}
	maps.DeleteFunc(m.memory.failedAt, func(_ string, at time.Time) bool { return time.Since(at) > pressureRetryGap })
	owners := m.liveOwners()
	idleSince, rank := map[*owner]time.Time{}, map[*owner]int{}
	for _, o := range owners {
		defer o.release()
		idleSince[o] = o.idleAt(0)
		// A sandbox that a timer will soon wake again goes last.
		if timerDueWithin(o.current(), minHibernation) {
			rank[o] = 1
		}
	}
	slices.SortFunc(owners, func(a, b *owner) int {
		return cmp.Or(cmp.Compare(rank[a], rank[b]), idleSince[a].Compare(idleSince[b]))
	})
	for _, o := range owners {
		if !m.memory.isShort() {
			return
		}
		if _, failed := m.memory.failedAt[o.id]; failed || time.Since(idleSince[o]) < pressureIdle {
			continue
		}
		// The holder of the turn may itself be waiting for memory, as in a reboot.
		waiting, cancel := context.WithTimeout(ctx, maxPressureGap/2)
		_ = o.do(waiting, func(ctx context.Context) error {
			if sb := o.current(); !sb.State.Live() || sb.Hidden || !o.claimIdle(ctx, pressureIdle) {
				return nil
			}
			rest := func(sb *sandbox.Sandbox) { sb.Timer.NotBefore = time.Now().Add(pressureRest) }
			if o.hibernate(ctx, sleep{cause: sandbox.CausePressure, yield: true, detail: "the host is short of memory", adjust: rest}) != nil {
				m.memory.failedAt[o.id] = time.Now() // An event has the reason.
			}
			return nil
		})
		cancel()
	}
}
