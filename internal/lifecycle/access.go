package lifecycle

import (
	"context"
	"sync"
	"time"

	"torpor/internal/guest/agentclient"
	"torpor/internal/host/machine"
	"torpor/internal/sandbox"
)

// Guest is one life of a sandbox on the host, from a boot or restore until it hibernates or ends.
type Guest struct {
	Agent *agentclient.Client
	// Boots is the record's. Where it differs between two guests, they share no process.
	Boots int

	// machine is nil for a guest of another worker.
	machine *machine.Machine
	began   time.Time
	done    chan struct{}
	// warned means that --on-pause has run and --on-resume has not. The turn guards it.
	warned bool
	// snapshotAt is when the guest began, or was last saved as a periodic snapshot. The turn guards it.
	snapshotAt time.Time
}

// Done is closed when this guest ends.
func (g *Guest) Done() <-chan struct{} { return g.done }

// OOMKills counts the guest's processes that the host has killed for memory.
func (g *Guest) OOMKills() int {
	if g.machine == nil {
		return 0
	}
	return g.machine.Usage().OOMKills
}

// Pin keeps a sandbox running while a request uses it.
type Pin struct {
	*Guest
	// Release ends the lease, and may be called more than once.
	Release func()
}

// ErrNoProcesses is what Observe returns for a sandbox that will next boot from its disk.
var ErrNoProcesses = sandbox.Errorf(sandbox.Conflict, "the sandbox has lost its processes: `torpor events` says why")

// acquireHere is Acquire on this host. It also returns the sandbox's id, if that was found.
func (m *Manager) acquireHere(ctx context.Context, ref string) (lease *Pin, id string, err error) {
	if err := m.Cluster.CheckLease(); err != nil {
		return nil, "", err
	}
	o, err := m.own(ctx, ref)
	if err != nil {
		return nil, "", err
	}
	if lease := o.lease(); lease != nil {
		if !lease.machine.Dying() {
			return lease, o.id, nil
		}
		m.hold(o.id)
		lease.Release()
	}
	defer o.request()()
	arrived := time.Now()
	err = o.do(ctx, func(ctx context.Context) error {
		if err := o.stalledSince(arrived); err != nil {
			return err
		}
		if err := o.current().Refusal(); err != nil {
			return err
		}
		if err := o.wake(ctx, wakeup{cause: sandbox.CauseRequest, answerFirst: true}); err != nil {
			return err
		}
		lease = o.lease()
		return nil
	})
	if err != nil {
		o.release()
	}
	return lease, o.id, err
}

// request tells work that can yield that a caller is waiting.
func (o *owner) request() (done func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.requests++; o.yield != nil {
		o.yield(errYielded)
	}
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.requests--
	}
}

// lease returns nil unless the sandbox is running and open to requests. A lease takes over the
// caller's hold on the owner.
func (o *owner) lease() *Pin {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.record.State != sandbox.Running || o.guest == nil || o.barred {
		return nil
	}
	o.leases++
	o.markRequest()
	return &Pin{Guest: o.guest, Release: sync.OnceFunc(func() {
		defer o.release()
		o.mu.Lock()
		defer o.mu.Unlock()
		o.markRequest()
		if o.leases--; o.leases == 0 && o.barred {
			o.announce()
		}
	})}
}

// markActive needs mu.
func (o *owner) markActive() {
	o.lastBusy = time.Now()
	o.lastActive = o.lastBusy
}

// markRequest needs mu.
func (o *owner) markRequest() {
	o.markActive()
	o.lastRequest = o.lastBusy
}

func (o *owner) touch() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.record.State == sandbox.Running {
		o.markRequest()
	}
}

// drain bars new requests for the rest of the turn, and waits for those in flight. It reports
// whether they all ended within the limit.
func (o *owner) drain(limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for {
		o.mu.Lock()
		o.barred = true
		// Requests to a frozen guest cannot end.
		drained, changed := o.leases == 0 || o.record.State != sandbox.Running, o.changed
		o.mu.Unlock()
		if drained {
			return true
		}
		select {
		case <-changed:
		case <-timer.C:
			return false
		}
	}
}

// Observe waits until a sandbox has a guest, running or paused. It neither wakes the sandbox nor
// keeps it busy, and fails once the processes of the given boot are gone for good.
func (m *Manager) Observe(ctx context.Context, id string, boots int) (*Guest, error) {
	o, err := m.own(ctx, id)
	if err != nil {
		return nil, err
	}
	defer o.release()
	for {
		o.mu.Lock()
		sb, guest, changed := o.record, o.guest, o.changed
		o.mu.Unlock()
		var poll <-chan time.Time
		if guest == nil && m.Cluster != nil {
			guest, poll = o.observeElsewhere(ctx, sb, boots), time.After(2*movePoll)
		}
		switch {
		case guest != nil:
			return guest, nil
		case sb.State == sandbox.Deleted:
			return nil, notFound(id)
		case sb.State == sandbox.Expired:
			return nil, sb.Refusal()
		case sb.Boots != boots || (sb.Saved.Memory == "" && sb.Host.Instance == ""):
			return nil, ErrNoProcesses
		}
		select {
		case <-changed:
		case <-poll:
			_ = o.refresh(ctx) // A stream outlasts an outage of the store.
		case <-m.life.Done():
			return nil, errShuttingDown
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

type attendant struct {
	busy BusyFunc
}

// AddWaiter registers a client that waits on a sandbox. Before an idle sandbox sleeps, busy is asked
// whether that wait should keep it awake.
func (m *Manager) AddWaiter(id string, busy BusyFunc) (release func()) {
	o, waiting := m.hold(id), &attendant{busy}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.attendants == nil {
		o.attendants = map[*attendant]bool{}
	}
	o.attendants[waiting] = true
	return sync.OnceFunc(func() {
		defer o.release()
		o.touch()
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.attendants, waiting)
	})
}

// Touch resets a running sandbox's idle clock.
func (m *Manager) Touch(id string) {
	o := m.hold(id)
	defer o.release()
	o.touch()
}
