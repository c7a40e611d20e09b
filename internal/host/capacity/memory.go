package capacity

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/base/fair"
	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
)

const (
	// The margin is an eighth of the host's memory, within these bounds.
	minMargin = 256 * units.MiB
	maxMargin = 8 * units.GiB
	// guestMemory is about what a guest takes before it has run anything.
	guestMemory = 48 * units.MiB

	memoryRetryInterval = 100 * time.Millisecond
	// memoryTimeout is how long a start waits for other sandboxes to fall idle and make room.
	memoryTimeout = 20 * time.Second
	// maxStartTime is how long a start that is slow or stuck may hold up others.
	maxStartTime = memoryTimeout + 10*time.Second
)

// Memory admits the starts and saves of guests. It keeps a margin of the host's memory free, and
// makes a burst queue rather than thrash.
type Memory struct {
	measure func() (total, available int64, err error)
	// starts is grouped by team.
	starts *fair.Gate
	// saves holds a token for each guest that is saving.
	saves chan struct{}
	// reserved is what the guests that are starting will take, and wanted what those that wait will.
	reserved, wanted atomic.Int64
	// mu makes measuring and reserving one step.
	mu sync.Mutex
}

// NewMemory takes the function that measures the host, and one to call while guests wait for their turn to start.
func NewMemory(measure func() (total, available int64, err error), onQueue func()) *Memory {
	// A guest's kernel pays for the time that it is awake, so more at once would only take longer.
	starts := fair.NewGate(max(4, 2*runtime.NumCPU()), maxStartTime)
	starts.OnQueue = onQueue
	return &Memory{measure: measure, starts: starts, saves: make(chan struct{}, 2*runtime.NumCPU())}
}

// MemoryRoom is one reading of the host's memory.
type MemoryRoom struct {
	// Available leaves out what starting guests have reserved. Wanted is what waiting ones need.
	Total, Available, Wanted int64
	// Margin is how much should stay available.
	Margin int64
}

// Below reports whether less than so many margins would be left once the waiting guests had started.
func (r MemoryRoom) Below(margins float64) bool {
	return float64(r.Available-r.Wanted) < margins*float64(r.Margin)
}

// Room takes memory that cannot be measured to be plentiful.
func (m *Memory) Room() MemoryRoom {
	total, available, err := m.measure()
	if err != nil {
		return MemoryRoom{Available: 1 << 60}
	}
	return MemoryRoom{
		Total: total, Available: available - m.reserved.Load(), Wanted: m.wanted.Load(),
		Margin: min(maxMargin, max(minMargin, total/8), total/4),
	}
}

// Starting reports whether any guest is starting.
func (m *Memory) Starting() bool { return m.starts.Busy() }

// ReserveSave waits until a guest may save its memory.
func (m *Memory) ReserveSave(ctx context.Context) (release func(), err error) {
	select {
	case m.saves <- struct{}{}:
		return sync.OnceFunc(func() { <-m.saves }), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// ReserveStart waits until a team's guest may start, and sets aside the memory that its image will take.
func (m *Memory) ReserveStart(ctx context.Context, team string, imageBytes int64) (release func(), err error) {
	leave, err := m.starts.Enter(ctx, team)
	if err != nil {
		return nil, err
	}
	size := max(imageBytes, guestMemory)
	if err := m.reserve(ctx, size); err != nil {
		leave()
		return nil, err
	}
	return func() {
		m.reserved.Add(-size)
		leave()
	}, nil
}

// reserve waits for idle sandboxes to be hibernated, if size would take over half of the margin.
func (m *Memory) reserve(ctx context.Context, size int64) error {
	missing := m.tryReserve(size)
	if missing <= 0 {
		return nil
	}
	m.wanted.Add(size)
	defer m.wanted.Add(-size)
	// The timeout counts from the last time that room was made.
	for least, since := missing, time.Now(); time.Since(since) < memoryTimeout; {
		if !wait.For(ctx, memoryRetryInterval) {
			return context.Cause(ctx)
		}
		if missing = m.tryReserve(size); missing <= 0 {
			return nil
		}
		if missing < least-guestMemory/2 || len(m.saves) > 0 {
			least, since = min(least, missing), time.Now()
		}
	}
	return sandbox.Errorf(sandbox.Exhausted, "the host lacks %s of memory, and has no idle sandbox left to hibernate: "+
		"try again when others have finished, or hibernate one", units.FormatSize(max(missing, units.MiB)))
}

func (m *Memory) tryReserve(size int64) (missing int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	room := m.Room()
	if missing = size + room.Margin/2 - room.Available; missing <= 0 {
		m.reserved.Add(size)
	}
	return missing
}

// Fit fills in a sandbox's default size, shrunk to fit the host. It refuses a size that was asked
// for and does not fit.
func (m *Memory) Fit(size *sandbox.Resources, asked sandbox.Resources) error {
	cpus := runtime.NumCPU()
	memory, _, err := m.measure()
	switch {
	case err != nil:
		return err
	case asked.CPUs > cpus:
		return sandbox.Errorf(sandbox.Invalid, "%d CPUs are more than this host has: ask for %d or fewer", asked.CPUs, cpus)
	case asked.MemoryBytes > memory:
		return sandbox.Errorf(sandbox.Invalid, "%s of memory is more than this host has: ask for less than %s",
			units.FormatSize(asked.MemoryBytes), units.FormatSize(memory))
	}
	defaults := sandbox.DefaultResources
	defaults.CPUs, defaults.MemoryBytes = min(defaults.CPUs, cpus), min(defaults.MemoryBytes, memory/2/units.MiB*units.MiB)
	*size = size.Or(defaults)
	return nil
}
