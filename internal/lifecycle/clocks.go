package lifecycle

import (
	"context"
	"errors"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	sweepInterval = 400 * time.Millisecond
	timeoutDrain  = 500 * time.Millisecond
)

// sweep keeps the clocks of sandboxes that have no guest, and so no watcher.
func (m *Manager) sweep(ctx context.Context) {
	if wait.Closed(m.fleet.Leaving()) || m.fleet.CheckLease() != nil {
		return
	}
	ids, err := m.store.DueSandboxes(ctx, time.Now())
	if err != nil && ctx.Err() == nil && sandbox.KindOf(err) != sandbox.Unavailable {
		m.log.Warn("cannot find the sandboxes that are due", "error", err)
	}
	for _, id := range ids {
		m.actOnClocks(ctx, id, ClaimMode{})
	}
}

// actOnClocks does what is due for a hibernated sandbox, in the background. It rests after a failure.
func (m *Manager) actOnClocks(ctx context.Context, id string, claim ClaimMode) {
	if _, taken := m.idsOnTheClock.LoadOrStore(id, true); taken {
		return
	}
	m.background.Go(func() {
		_, err := m.do(ctx, id, turn{claim: claim}, func(ctx context.Context, c *controller) error {
			err := c.actWhileHibernated(ctx)
			c.logFailure("act on a sandbox's clock", err)
			return err
		})
		if err != nil {
			wait.For(m.life, minRetryInterval)
		}
		m.idsOnTheClock.Delete(id)
	})
}

func (c *controller) actWhileHibernated(ctx context.Context) error {
	sb := c.current()
	switch {
	case sb.State.Live():
	case sb.Hidden && !sb.MemoryLostAt.IsZero() && sb.Archive.Evicted: // a build step of a lost worker
		return c.remove(ctx, sandbox.CauseCrash)
	case isDue(sb.TimeoutAt()) && (!sb.Interrupted || sb.Timeout.Action != sandbox.PauseWhenIdle || isDue(sb.CutoffAt())):
		return c.timeOut(ctx)
	case (sb.Interrupted || isDue(sb.RestoreAt())) && !c.m.fleet.Suits(sb): // a move that was cut short
		return c.giveAway(ctx)
	case sb.Interrupted:
		return c.resumeWork(ctx, sb)
	case isDue(sb.RestoreAt()):
		return c.wakeForTimer(ctx)
	case isDue(sb.RetentionAt()):
		return c.retain(ctx)
	}
	return nil
}

// resumeWork wakes a sandbox that a stopping server interrupted.
func (c *controller) resumeWork(ctx context.Context, sb sandbox.Sandbox) error {
	// The mark is cleared first, so that a wake that fails is not tried for ever.
	sb.Interrupted = false
	if err := c.commit(ctx, "update", sb, store.Commit{}); err != nil {
		return err
	}
	err := c.wake(ctx, wakeup{cause: sandbox.CauseShutdown, detail: "it was at work when the server stopped"})
	// A lack of room passes, as does an outage, so the mark is set again.
	if kind := sandbox.KindOf(err); err != nil && (kind == sandbox.Unavailable || kind == sandbox.Exhausted) {
		sb = c.current()
		sb.Interrupted = true
		return errors.Join(err, c.commit(ctx, "update", sb, store.Commit{}))
	}
	return err
}

// timeOut does what the sandbox's user asked for at the end of its E2B timeout.
func (c *controller) timeOut(ctx context.Context) error {
	s := sleep{cause: sandbox.CauseTimeout, hold: sandbox.HoldPause}
	switch c.current().Timeout.Action {
	case sandbox.Expire:
		s.expire = true
		return c.hibernate(ctx, s)
	case sandbox.KeepFilesOnly:
		s.filesOnly = true
		return c.hibernate(ctx, s)
	}
	if sb := c.current(); sb.Timeout.Action == sandbox.PauseWhenIdle && isDue(sb.CutoffAt()) && sb.CutoffAt().After(sb.Timeout.EndAt) {
		s.detail = "its timeout has passed, and no client has asked for it in " + units.FormatDuration(c.m.opts.TimeoutGrace)
	}
	c.drain(timeoutDrain)
	if err := c.pause(ctx, s); err != nil {
		return err
	}
	// A request that is still in flight wakes the sandbox, as one that came a moment later would.
	c.mu.Lock()
	waiting := c.pins > 0 && c.record.Refusal() == nil
	c.mu.Unlock()
	if waiting {
		return c.wake(ctx, wakeup{cause: sandbox.CauseRequest})
	}
	return nil
}

// retain announces a deletion, or carries out one that was announced. The notice is never cut
// short, even if the server was down when it was due.
func (c *controller) retain(ctx context.Context) error {
	now, sb := time.Now(), c.current()
	if sb.DeleteAnnounced {
		return c.remove(ctx, sandbox.CauseRetention)
	}
	sb.DeleteAt, sb.DeleteAnnounced = sandbox.Latest(sb.DeleteAt, now.Add(sb.DeleteNotice()).Add(-sweepInterval)), true
	cure := "use it, or run `torpor update --auto-delete never`"
	if sb.State == sandbox.Expired {
		cure = "run `torpor recover`"
	}
	detail := "will be deleted in " + units.FormatDuration(sb.DeleteAt.Sub(now).Round(time.Second)) + ": to keep it, " + cure
	return c.commit(ctx, "announce", sb, events(withDetail(sandbox.NewEvent(ctx, sandbox.EventDeleteSoon, sb, sb, sandbox.CauseRetention, now), detail)))
}
