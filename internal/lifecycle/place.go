package lifecycle

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"torpor/internal/cluster"
	"torpor/internal/cluster/detour"
	"torpor/internal/host/cgroup"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// elsewhere says that another worker must do what was asked.
type elsewhere struct{ worker string }

func (e *elsewhere) Error() string { return sandbox.ErrMoved.Error() }
func (e *elsewhere) Unwrap() error { return sandbox.ErrMoved }

// redirect turns an error that another worker, or a later moment, would not give into detour.ErrTaken,
// if the request can still be served afresh.
func redirect(ctx context.Context, err error) error {
	d := detour.Of(ctx)
	if other, ok := errors.AsType[*elsewhere](err); (ok && d.To(other.worker)) || (!ok && isTransient(err) && d.Wait()) {
		return detour.ErrTaken
	}
	return err
}

// sendToKeeper sends a request to the worker that has its sandbox, if there is one.
func (o *owner) sendToKeeper(ctx context.Context) error {
	d := detour.Of(ctx)
	if !d.Open() || o.liveGuest() != nil {
		return nil
	}
	worker, err := o.m.Cluster.Keeper(ctx, o.stored(), d.From)
	if err == nil && worker != "" && worker != o.m.Cluster.ID() && d.To(worker) {
		return detour.ErrTaken
	}
	return err
}

// placeNew returns nil if a new sandbox is to start on this worker.
func (m *Manager) placeNew(ctx context.Context, sb sandbox.Sandbox) error {
	switch {
	case m.Cluster == nil && sb.Where != (sandbox.Where{}):
		return sandbox.Errorf(sandbox.Invalid, "this server is one machine, and has no pools or regions: leave them out")
	case m.Cluster == nil || sb.Hidden:
		return nil
	}
	if err := m.Cluster.CheckLease(); err != nil {
		return err
	}
	if detour.Of(ctx).Sender() != "" && m.Cluster.Takes(sb) {
		return nil
	}
	return redirect(ctx, m.place(ctx, sb))
}

func (m *Manager) place(ctx context.Context, sb sandbox.Sandbox) error {
	worker, err := m.Cluster.Place(ctx, sb)
	if err == nil && worker != m.Cluster.ID() {
		return &elsewhere{worker}
	}
	return m.Cluster.Refuse(ctx, err)
}

// keepInPool comes before a download, since a sandbox's files must not leave its pool or region.
func (m *Manager) keepInPool(ctx context.Context, sb sandbox.Sandbox) error {
	if m.Cluster.Fits(sb) {
		return nil
	}
	return m.place(ctx, sb)
}

// placeSleeper returns nil if a hibernated sandbox is to wake on this worker, which has its files.
func (m *Manager) placeSleeper(ctx context.Context, sb sandbox.Sandbox) error {
	switch {
	case m.Cluster == nil || sb.Hidden || m.Cluster.Takes(sb):
		return nil
	case !m.Cluster.Draining() && m.Cluster.Fits(sb) && !detour.Of(ctx).Open():
		return nil // Nobody can be sent elsewhere, so it waits for room here.
	}
	err := m.place(ctx, sb)
	if _, moves := errors.AsType[*elsewhere](err); moves && !sb.Movable() {
		return errAwaitingCopy
	}
	return err
}

var errAwaitingCopy = sandbox.Errorf(sandbox.Unavailable, "the sandbox must move to another worker, and the archive does not have it yet: try again shortly")

// takeSeat counts a guest that is about to start against the worker's limit, until leave.
func (o *owner) takeSeat(ctx context.Context, sb sandbox.Sandbox) (leave func(), err error) {
	m := o.m
	if m.Cluster == nil {
		return func() {}, nil
	}
	m.mu.Lock()
	limit := m.Cluster.MaxSandboxes()
	seated := limit == 0 || sb.Hidden || m.countGuests() < limit
	o.starting = seated
	m.mu.Unlock()
	if seated {
		return func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			o.starting = false
		}, nil
	}
	if detour.Of(ctx).Wait() { // Placement will now see that this worker is full.
		return nil, detour.ErrTaken
	}
	return nil, m.Cluster.Refuse(ctx, cluster.Full(m.Cluster.Owner().Pool))
}

// countGuests includes those that are starting. It needs mu.
func (m *Manager) countGuests() (count int) {
	for _, o := range m.owners {
		if o.starting || o.liveGuest() != nil {
			count++
		}
	}
	return count
}

// loadGap is how often the guests are read for their load.
const loadGap = 2 * time.Second

// guestLoad is the last reading of all guests.
type guestLoad struct {
	mu        sync.Mutex
	at        time.Time
	cpu       map[*Guest]time.Duration
	busyCPUs  float64
	idleBytes int64
}

// Load says how full this host is.
func (m *Manager) Load() store.Load {
	total, _, _ := cgroup.HostMemory()
	available, spare := m.memory.measure()
	load := store.Load{
		CPUs: float64(runtime.GOMAXPROCS(0)), MemoryBytes: total, FreeBytes: min(max(available-spare, 0), total), DiskFull: m.checkRoomToCreate() != nil,
	}
	load.BusyCPUs, load.IdleBytes = m.readGuests()
	m.mu.Lock()
	defer m.mu.Unlock()
	load.Sandboxes = m.countGuests()
	return load
}

func (m *Manager) readGuests() (busyCPUs float64, idleBytes int64) {
	l := &m.load
	l.mu.Lock()
	defer l.mu.Unlock()
	elapsed := time.Since(l.at)
	if elapsed < loadGap {
		return l.busyCPUs, l.idleBytes
	}
	cpu, used := map[*Guest]time.Duration{}, time.Duration(0)
	for _, o := range m.liveOwners() {
		o.mu.Lock()
		guest, paused := o.guest, o.record.State == sandbox.Paused
		o.mu.Unlock()
		if o.release(); guest == nil {
			continue
		}
		usage := guest.machine.Usage()
		if cpu[guest], used = usage.CPU, used+usage.CPU-l.cpu[guest]; paused {
			idleBytes += usage.MemoryBytes
		}
	}
	l.at, l.cpu, l.busyCPUs, l.idleBytes = time.Now(), cpu, used.Seconds()/elapsed.Seconds(), idleBytes
	return l.busyCPUs, l.idleBytes
}
