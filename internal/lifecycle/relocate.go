package lifecycle

import (
	"context"
	"errors"

	"torpor/internal/sandbox"
)

// relocate is Update for a change that takes a sandbox off this host. A crash after any step leaves
// it whole: either in its old place, or asleep with the new place in its record.
func (m *Manager) relocate(ctx context.Context, id string, change sandbox.Change, detail string) (sandbox.Sandbox, error) {
	// The steps that need no turn go on if the caller hangs up.
	own, cancel := context.WithTimeout(m.life, transitionTimeout)
	defer cancel()
	// A copy of its files first leaves less to send while it stands still, and shows that the archive is there.
	if err := m.fleet.Publish(own, id); err != nil {
		return sandbox.Sandbox{}, sandbox.Errorf(sandbox.Unavailable, "sandbox %s was not moved, because it cannot be copied to the archive: %v",
			id, sandbox.Report(m.log, "cannot copy a sandbox to move it", err))
	}
	sb, err := m.do(ctx, id, turn{}, func(ctx context.Context, c *controller) error { return c.depart(ctx, change, detail) })
	if err != nil {
		return sb, err
	}
	if err := m.deliver(own, sb); err != nil {
		told := sandbox.Report(m.log, "cannot finish a move", err)
		return sb, sandbox.Errorf(told.Kind, "sandbox %s has its new place, but is not yet running there: %s", id, told.Message)
	}
	return m.Get(own, id)
}

// mustLeave reports whether a change of place takes the sandbox off this host. It refuses one that no host could follow.
func (c *controller) mustLeave(ctx context.Context, after sandbox.Sandbox) (bool, error) {
	if guest := c.liveGuest(); guest != nil {
		after.Saved.MemoryBytes = guest.machine.ImageBytes()
	}
	return !c.m.fleet.Suits(after), c.m.fleet.CheckMove(ctx, after)
}

// depart hibernates the sandbox, and stores the change. Requests then wait for it to wake in its new place.
func (c *controller) depart(ctx context.Context, change sandbox.Change, detail string) error {
	// The sandbox and the other hosts may have changed during the copy.
	before, after := c.current(), c.current()
	if before.State == sandbox.Expired {
		return before.Refusal()
	}
	adjust := c.m.adjustment(change)
	adjust(&after)
	if err := c.m.validateMerged(after, change); err != nil {
		return err
	}
	if _, err := c.mustLeave(ctx, after); err != nil {
		return err
	}
	if before.State.Live() {
		if err := c.awaitRequests(); err != nil {
			return err
		}
		// Interrupted has whichever host owns it wake it.
		keepAwake := func(sb *sandbox.Sandbox) {
			sb.Interrupted, sb.KeepAwakeUntil = before.Hold == sandbox.HoldNone, before.KeepAwakeUntil
		}
		if err := c.hibernate(ctx, sleep{cause: sandbox.CauseUser, detail: "to move", adjust: keepAwake}); err != nil {
			return err
		}
	}
	return c.update(ctx, detail, adjust)
}

// deliver takes a sandbox that has departed to its next host. A request or a clock may do so first.
func (m *Manager) deliver(ctx context.Context, sb sandbox.Sandbox) error {
	err := m.fleet.Publish(ctx, sb.ID)
	if err == nil {
		_, err = m.do(ctx, sb.ID, turn{atShutdown: true}, func(ctx context.Context, c *controller) error { return c.giveAway(ctx) })
	}
	if err != nil && !errors.Is(err, sandbox.ErrMoved) {
		return err
	}
	if !sb.Interrupted {
		return nil
	}
	pin, err := m.Acquire(ctx, sb.ID)
	if err == nil {
		pin.Release()
	}
	return err
}

// giveAway makes a sandbox that this host does not suit another's. It does nothing until the archive has all of it.
func (c *controller) giveAway(ctx context.Context) error {
	sb, found, err := c.m.store.Sandbox(ctx, "", c.id)
	if err != nil || !found || !ownedHere(c.m.fleet, sb.Owner) || !sb.Movable() || c.m.fleet.Suits(sb) {
		return err
	}
	if sb, err = c.m.fleet.Give(ctx, sb); err == nil {
		c.publish(sb)
	}
	return err
}
