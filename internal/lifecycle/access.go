package lifecycle

import (
	"context"
	"sync"
	"time"

	"torpor/internal/sandbox"
)

// Pin keeps a sandbox running while a request uses it.
type Pin struct {
	*Guest
	// Release ends the pin, and may be called more than once.
	Release func()
}

// Acquire wakes a sandbox if it sleeps, and keeps it busy until the pin is released. Requests that
// race share one wake.
func (m *Manager) Acquire(ctx context.Context, ref string) (*Pin, error) {
	pin, err := m.acquireHere(ctx, ref)
	if err != nil {
		return m.fleet.AcquireElsewhere(ctx, err, func() (*Pin, error) { return m.acquireHere(ctx, ref) }, m.controllers.busyFunc)
	}
	m.fleet.NoteEffect(ctx)
	return pin, nil
}

func (m *Manager) acquireHere(ctx context.Context, ref string) (*Pin, error) {
	if err := m.fleet.CheckLease(); err != nil {
		return nil, err
	}
	c, err := m.find(ctx, ref)
	if err != nil {
		return nil, err
	}
	defer c.unref()
	pin := c.pin()
	if pin != nil {
		if !pin.machine.Dying() {
			return pin, nil
		}
		pin.Release()
	}
	defer c.request()()
	arrived := time.Now()
	err = c.do(ctx, turn{}, func(ctx context.Context) error {
		if err := c.stalledSince(arrived); err != nil {
			return err
		}
		if err := c.current().Refusal(); err != nil {
			return err
		}
		if err := c.wake(ctx, wakeup{cause: sandbox.CauseRequest, answerFirst: true}); err != nil {
			return err
		}
		pin = c.pin()
		return nil
	})
	if err != nil {
		return nil, err
	}
	return pin, nil
}

// find returns the controller of a sandbox that the actor may see. The caller must unref it.
func (m *Manager) find(ctx context.Context, ref string) (*controller, error) {
	team := sandbox.ActorOf(ctx).Team
	// Only its owner renames a sandbox, so a guest here is found without the store. An id comes before a name.
	if team != "" && !sandbox.CouldBeID(ref) {
		if id := m.controllers.liveNamed(team, ref); id != "" {
			ref = id
		}
	}
	c, err := m.findID(ctx, ref)
	if sandbox.KindOf(err) != sandbox.NotFound || team == "" {
		return c, err
	}
	sb, found, err := m.store.Sandbox(ctx, team, ref)
	if err != nil {
		return nil, err
	} else if !found {
		return nil, notFound(ref)
	}
	return m.findID(ctx, sb.ID)
}

func (m *Manager) findID(ctx context.Context, id string) (*controller, error) {
	c := m.controllers.ref(id)
	err := c.load(ctx)
	sb, exists, guest := c.published()
	if err == nil && (!exists || !sandbox.ActorOf(ctx).Sees(sb.Team)) {
		err = notFound(id)
	}
	if err == nil && guest == nil {
		err = m.fleet.Redirect(ctx, sb)
	}
	if err != nil {
		c.unref()
		return nil, err
	}
	return c, nil
}

// request tells work that can yield that a caller is waiting.
func (c *controller) request() (done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests++
	if c.yield != nil {
		c.yield(errYielded)
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.requests--
	}
}

// pin returns nil unless the sandbox is running and open to requests.
func (c *controller) pin() *Pin {
	c.mu.Lock()
	guest := c.guest
	if c.record.State != sandbox.Running || guest == nil || c.barred {
		c.mu.Unlock()
		return nil
	}
	c.pins++
	c.markRequest()
	c.mu.Unlock()

	c.m.controllers.ref(c.id)
	return &Pin{Guest: guest, Release: sync.OnceFunc(func() {
		defer c.unref()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.markRequest()
		c.pins--
		if c.pins == 0 && c.barred {
			c.announce()
		}
	})}
}

// drain bars new requests for the rest of the turn, and waits for those in flight. It reports
// whether they all ended in time.
func (c *controller) drain(timeout time.Duration) bool {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	for {
		c.mu.Lock()
		c.barred = true
		// Requests to a frozen guest cannot end.
		drained, changed := c.pins == 0 || c.record.State != sandbox.Running, c.changed
		c.mu.Unlock()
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

func (c *controller) unbar() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.barred = false
}
