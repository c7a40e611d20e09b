package lifecycle

import (
	"context"
	"errors"
	"sync"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	sweepGap     = 400 * time.Millisecond
	timeoutDrain = 500 * time.Millisecond
)

// sweeper keeps the clocks of sandboxes that have no guest, and so no watcher.
type sweeper struct {
	m *Manager
	// taken holds the ids that are being dealt with, or resting after a failure.
	taken sync.Map
}

func (s *sweeper) sweep(ctx context.Context) {
	if s.m.Cluster.CheckLease() != nil || s.m.Cluster.Draining() {
		return
	}
	ids, err := s.m.store.DueSandboxes(ctx, time.Now())
	if err != nil && ctx.Err() == nil && sandbox.KindOf(err) != sandbox.Unavailable {
		s.m.log.Warn("cannot find the sandboxes that are due", "error", err)
	}
	for _, id := range ids {
		s.act(ctx, id)
	}
}

func (s *sweeper) act(ctx context.Context, id string) {
	if _, taken := s.taken.LoadOrStore(id, true); taken {
		return
	}
	s.m.background.Go(func() {
		_, err := s.m.do(ctx, id, func(ctx context.Context, o *owner) error {
			err := o.actWhileHibernated(ctx)
			o.logFailure("act on a sandbox's clock", err)
			return err
		})
		if err != nil {
			time.AfterFunc(minRetryGap, func() { s.taken.Delete(id) })
		} else {
			s.taken.Delete(id)
		}
	})
}

func (o *owner) actWhileHibernated(ctx context.Context) error {
	sb := o.current()
	switch {
	case sb.State.Live():
	case sb.Hidden && !sb.MemoryLostAt.IsZero() && sb.Archive.Evicted: // a build step of a lost worker
		return o.remove(ctx, sandbox.CauseCrash)
	case isDue(sb.TimeoutAt()) && (!sb.Interrupted || sb.Timeout.Action != sandbox.PauseWhenIdle || isDue(sb.CutoffAt())):
		return o.timeOut(ctx)
	case sb.Interrupted:
		// Cleared first, so that a wake that fails is not tried for ever.
		sb.Interrupted = false
		if err := o.commit(ctx, "update", sb, store.Commit{}); err != nil {
			return err
		}
		err := o.wake(ctx, wakeup{cause: sandbox.CauseShutdown, detail: "it was at work when the server stopped"})
		// In a cluster a lack of room passes, as does an outage, or another worker takes the sandbox.
		if kind := sandbox.KindOf(err); o.m.Cluster != nil && err != nil && (kind == sandbox.Unavailable || kind == sandbox.Exhausted) {
			sb = o.current()
			sb.Interrupted = true
			return errors.Join(err, o.commit(ctx, "update", sb, store.Commit{}))
		}
		return err
	case isDue(sb.RestoreAt()):
		return o.wakeForTimer(ctx)
	case isDue(sb.RetentionAt()):
		return o.retain(ctx)
	}
	return nil
}

// timeOut does what the sandbox's owner asked for at the end of its E2B timeout.
func (o *owner) timeOut(ctx context.Context) error {
	s := sleep{cause: sandbox.CauseTimeout, hold: sandbox.HoldPause}
	switch o.current().Timeout.Action {
	case sandbox.Expire:
		s.expire = true
		return o.hibernate(ctx, s)
	case sandbox.KeepFilesOnly:
		s.filesOnly = true
		return o.hibernate(ctx, s)
	}
	if sb := o.current(); sb.Timeout.Action == sandbox.PauseWhenIdle && isDue(sb.CutoffAt()) && sb.CutoffAt().After(sb.Timeout.EndAt) {
		s.detail = "its timeout has passed, and no client has asked for it in " + units.FormatDuration(o.m.opts.TimeoutGrace)
	}
	o.drain(timeoutDrain)
	if err := o.pause(ctx, s); err != nil {
		return err
	}
	// A request that is still in flight wakes the sandbox, as one that came a moment later would.
	o.mu.Lock()
	waiting := o.leases > 0 && o.record.Refusal() == nil
	o.mu.Unlock()
	if waiting {
		return o.wake(ctx, wakeup{cause: sandbox.CauseRequest})
	}
	return nil
}

// retain announces a deletion, or carries out one that was announced. The notice is never cut
// short, even if the server was down when it was due.
func (o *owner) retain(ctx context.Context) error {
	now, sb := time.Now(), o.current()
	if sb.DeleteAnnounced {
		return o.remove(ctx, sandbox.CauseRetention)
	}
	sb.DeleteAt, sb.DeleteAnnounced = sandbox.Latest(sb.DeleteAt, now.Add(sb.DeleteNotice()).Add(-sweepGap)), true
	cure := "use it, or run `torpor update --auto-delete never`"
	if sb.State == sandbox.Expired {
		cure = "run `torpor recover`"
	}
	detail := "will be deleted in " + units.FormatDuration(sb.DeleteAt.Sub(now).Round(time.Second)) + ": to keep it, " + cure
	return o.commit(ctx, "announce", sb, events(withDetail(newEvent(ctx, sandbox.EventDeleteSoon, sb, sb, sandbox.CauseRetention, now), detail)))
}
