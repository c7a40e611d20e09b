package lifecycle

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/cluster/detour"
	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
)

// movePoll is how often a caller that waits for a sandbox looks at what other workers have done.
const movePoll = 250 * time.Millisecond

// Peers reaches the guests of other workers, for the requests that cannot be sent there afresh:
// streams whose sandbox has moved. A guest that it returns can be used until ctx ends.
type Peers interface {
	Acquire(ctx context.Context, worker, id string, busy BusyFunc) (*Pin, error)
	Observe(ctx context.Context, worker, id string, boots int, busy BusyFunc) (*Guest, error)
}

// BusyFunc reports whether a client's wait should keep a sandbox awake.
type BusyFunc func(context.Context, *agentclient.Client) bool

// RemoteGuest stands for a guest of another worker. done is closed when it can no longer be reached.
func RemoteGuest(client *agentclient.Client, boots int, done chan struct{}) *Guest {
	return &Guest{Agent: client, Boots: boots, done: done}
}

// awaited asks the clients here that wait on a sandbox, wherever that runs.
func (m *Manager) awaited(id string) BusyFunc {
	return func(ctx context.Context, client *agentclient.Client) bool {
		o := m.hold(id)
		defer o.release()
		o.mu.Lock()
		attendants := slices.Collect(maps.Keys(o.attendants))
		o.mu.Unlock()
		return slices.ContainsFunc(attendants, func(a *attendant) bool { return a.busy(ctx, client) })
	}
}

// Acquire wakes a sandbox if it sleeps, and keeps it busy until the lease is released. Requests
// that race share one wake.
func (m *Manager) Acquire(ctx context.Context, ref string) (*Pin, error) {
	d := detour.Of(ctx)
	for began := time.Now(); ; {
		lease, id, err := m.acquireHere(ctx, ref)
		if err = redirect(ctx, err); !isTransient(err) {
			if err == nil {
				d.Settle()
			}
			return lease, err
		}
		if other, ok := errors.AsType[*elsewhere](err); ok {
			if lease, err = m.Peers.Acquire(ctx, other.worker, id, m.awaited(id)); !isTransient(err) {
				return lease, err
			}
		}
		// A request that could start afresh has had its patience already.
		if d.Open() || time.Since(began) > m.Cluster.Patience() || !wait.For(ctx, movePoll) {
			return nil, err
		}
	}
}

// observeElsewhere returns nil unless another worker has the sandbox's guest.
func (o *owner) observeElsewhere(ctx context.Context, sb sandbox.Sandbox, boots int) *Guest {
	if o.m.mine(sb.Owner) || !sb.State.Live() {
		return nil
	}
	guest, _ := o.m.Peers.Observe(ctx, sb.Owner.Worker, sb.ID, boots, o.m.awaited(sb.ID)) // The record will say what is wrong.
	return guest
}
