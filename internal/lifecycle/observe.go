package lifecycle

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
)

// ErrNoProcesses is what Observe returns for a sandbox that will next boot from its disk.
var ErrNoProcesses = sandbox.Errorf(sandbox.Conflict, "the sandbox has lost its processes: `torpor events` says why")

// Observe waits until a sandbox has a guest, running or paused. It neither wakes the sandbox nor
// keeps it busy, and fails once the processes of the given boot are gone for good.
func (m *Manager) Observe(ctx context.Context, id string, boots int) (*Guest, error) {
	c, err := m.find(ctx, id)
	if err != nil {
		return nil, err
	}
	defer c.unref()
	for {
		c.mu.Lock()
		sb, guest, changed := c.record, c.guest, c.changed
		c.mu.Unlock()
		var reread <-chan time.Time
		if guest == nil {
			guest, reread = m.fleet.ObserveElsewhere(ctx, sb, boots, m.controllers.busyFunc(sb.ID))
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
		case <-reread:
			_ = c.refresh(ctx) // A stream outlasts an outage of the store.
		case <-m.life.Done():
			return nil, errShuttingDown
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// BusyFunc reports whether a client's wait should keep a sandbox awake.
type BusyFunc func(context.Context, *agentclient.Client) bool

// AddWaiter registers a client that waits on a sandbox. Before an idle sandbox sleeps, busy is asked
// whether that wait should keep it awake.
func (m *Manager) AddWaiter(id string, busy BusyFunc) (remove func()) {
	c := m.controllers.ref(id)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiters == nil {
		c.waiters = map[*BusyFunc]bool{}
	}
	c.waiters[&busy] = true
	return sync.OnceFunc(func() {
		defer c.unref()
		c.touch()
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.waiters, &busy)
	})
}

// busyFunc asks all of this host's waiters on a sandbox, wherever that runs.
func (r *registry) busyFunc(id string) BusyFunc {
	return func(ctx context.Context, client *agentclient.Client) bool {
		c := r.ref(id)
		defer c.unref()
		c.mu.Lock()
		waiters := slices.Collect(maps.Keys(c.waiters))
		c.mu.Unlock()
		return slices.ContainsFunc(waiters, func(busy *BusyFunc) bool { return (*busy)(ctx, client) })
	}
}

// Touch resets a running sandbox's idle clock.
func (m *Manager) Touch(id string) {
	c := m.controllers.ref(id)
	defer c.unref()
	c.touch()
}
