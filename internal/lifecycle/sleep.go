package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/host/statefiles"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// sleep says why and how a sandbox goes to sleep.
type sleep struct {
	cause  sandbox.Cause
	detail string
	// hold replaces the sandbox's, unless it is HoldNone.
	hold sandbox.Hold
	// yield gives way to a request: a hibernation is abandoned, and a pause is stored in the background.
	yield bool
	// The rest are for hibernations.
	filesOnly, expire bool
	adjust            func(*sandbox.Sandbox)
}

func (s sleep) apply(sb *sandbox.Sandbox) {
	if s.hold != sandbox.HoldNone && sb.Hold != sandbox.HoldRuntime {
		sb.Hold = s.hold
	}
	if s.cause == sandbox.CauseUser || s.cause == sandbox.CauseTimeout {
		sb.KeepAwakeUntil, sb.Interrupted = time.Time{}, false
	}
	if s.hold != sandbox.HoldNone {
		sb.MarkUsed(time.Now())
	}
	if s.adjust != nil {
		s.adjust(sb)
	}
}

// pause freezes a running sandbox. Of one that already sleeps, it only sets the hold.
func (c *controller) pause(ctx context.Context, s sleep) error {
	c.drain(0)
	guest := c.liveGuest()
	if guest != nil && s.hold != sandbox.HoldNone {
		c.onPause(ctx, guest, "pause", s.cause)
	}
	start, sb := time.Now(), c.current()
	next := sb
	if sb.State == sandbox.Running {
		if err := errors.Join(fault.Point("pause.freeze"), guest.machine.Freeze(ctx)); err != nil {
			return c.fail(ctx, sandbox.EventPause, s.cause, start, errors.Join(err, c.undoSleep(ctx, guest)))
		}
		next.Enter(sandbox.Paused, s.cause, time.Now())
	}
	next.Cause = s.cause
	s.apply(&next)
	commit := events(withDetail(sandbox.NewEvent(ctx, sandbox.EventPause, sb, next, s.cause, start), s.detail))
	if s.yield {
		c.commitYielding(ctx, "pause", unstored{record: next, events: commit.Events})
		return nil
	}
	err := c.commit(ctx, "pause", next, commit)
	if err != nil && guest != nil {
		return errors.Join(err, c.undoSleep(ctx, guest))
	}
	return err
}

// undoSleep puts a guest back in the state that its record has, after a sleep that did not happen.
func (c *controller) undoSleep(ctx context.Context, guest *Guest) error {
	sb := c.current()
	if sb.State == sandbox.Paused {
		return guest.machine.Freeze(ctx)
	}
	if err := guest.machine.Thaw(); err != nil || !guest.pauseHookRan {
		return err
	}
	return c.m.store.Apply(ctx, events(onResume(ctx, guest, sb, sb, wakeup{cause: sb.Cause, resumeCause: "abandoned"})...))
}

// hibernate takes the sandbox off the host, or expires it. After an error it is as it was.
func (c *controller) hibernate(ctx context.Context, s sleep) error {
	c.drain(0)
	guest := c.liveGuest()
	if guest != nil {
		c.onPause(ctx, guest, "hibernate", s.cause)
	}
	kind, state := sandbox.EventHibernate, sandbox.Hibernated
	if s.expire {
		kind, state = sandbox.EventExpire, sandbox.Expired
	}
	start, sb := time.Now(), c.current()
	saved, dropped := sb.Saved, []store.File(nil)
	var err error
	switch {
	case s.filesOnly:
		saved, dropped = sandbox.Saved{Disk: sb.Saved.Disk}, memoryFile(sb.Saved.Memory)
		if guest != nil {
			if err = guest.machine.Freeze(ctx); err == nil {
				err = guest.machine.SyncDisks()
			}
		}
	case guest != nil:
		saved, err = c.saveMemory(ctx, guest, s)
	}

	next := c.current().WithoutGuest(state, s.cause)
	next.Saved = saved
	s.apply(&next)
	if s.expire {
		next.Hold, next.DeleteAt, next.DeleteAnnounced = sandbox.HoldNone, time.Time{}, false
		if retention := c.m.opts.ExpiredRetention; retention != units.Never {
			next.DeleteAt = next.StateSince.Add(retention)
		}
	}
	if err == nil {
		event := withDetail(sandbox.NewEvent(ctx, kind, sb, next, s.cause, start), s.describe(saved))
		if err = c.persist(ctx, "hibernate", next, store.Commit{Events: []sandbox.Event{event}, Leftovers: dropped}); err != nil && guest != nil && !s.filesOnly {
			c.abandonSave(ctx, guest, saved.Memory)
		}
	}
	if err != nil {
		if guest != nil && !guest.machine.Dying() {
			c.logFailure("carry on after a failed hibernation", c.undoSleep(ctx, guest))
		}
		if errors.Is(err, errYielded) {
			event := sandbox.NewEvent(ctx, kind, sb, sb, s.cause, start)
			event.Error = "abandoned: " + errYielded.Error()
			c.storeLater(ctx, "retry", unstored{record: c.current(), events: []sandbox.Event{event}})
			return err
		}
		return c.fail(ctx, kind, s.cause, start, err)
	}
	changed := guest != nil && c.changedSinceSnapshot(guest)
	c.endGuest(ctx, next)
	c.unbar()
	c.m.files.Discard(ctx, dropped)
	if changed && next.Policy.SnapshotEvery != units.Never {
		c.logFailure("take a periodic snapshot", c.snapshotPeriodically(ctx))
	}
	return nil
}

func (s sleep) describe(saved sandbox.Saved) string {
	what := "files only"
	if saved.Memory != "" {
		what = units.FormatSize(saved.MemoryBytes) + " of memory"
	}
	if s.detail != "" {
		return what + "; " + s.detail
	}
	return what
}

// saveMemory leaves the guest halted, with its memory and disks durable. After an error the guest
// runs, and no image remains.
func (c *controller) saveMemory(ctx context.Context, guest *Guest, s sleep) (sandbox.Saved, error) {
	saved := sandbox.Saved{Disk: c.current().Saved.Disk, Memory: statefiles.NewMemoryName()}
	mach, work := guest.machine, ctx
	if s.yield {
		var stop func()
		work, stop = c.yielding(ctx)
		defer stop()
	}
	leave, err := c.m.opts.Memory.ReserveSave(work)
	if err != nil {
		return saved, err
	}
	defer leave()
	release, err := c.reserveRoomToHibernate(work, mach)
	if err != nil {
		return saved, err
	}
	defer release()
	if err := c.m.files.RecordPending(ctx, memoryFile(saved.Memory)); err != nil {
		return saved, err
	}

	if s.cause.KeepsTimers() && c.current().Hold == sandbox.HoldNone {
		err = c.findTimer(work, guest)
	}
	if err == nil {
		saved.MemoryBytes, err = mach.Hibernate(ctx, work, saved.Memory)
	}
	if err != nil {
		c.abandonSave(ctx, guest, saved.Memory)
		if errors.Is(context.Cause(work), errYielded) {
			return saved, errYielded
		}
		return saved, fmt.Errorf("save memory: %w", err)
	}
	return saved, nil
}

// abandonSave lets a halted guest go on, and removes its image.
func (c *controller) abandonSave(ctx context.Context, guest *Guest, memory string) {
	c.continueGuest(ctx, guest)
	c.m.background.Go(func() {
		guest.machine.AwaitSeal(memory)
		c.m.files.Discard(ctx, memoryFile(memory))
		_ = guest.machine.RestoreLimit(memory) // The guest may have ended meanwhile.
	})
}

// continueGuest ends a guest that cannot go on, so that the loss is reported rather than left to hang.
func (c *controller) continueGuest(ctx context.Context, guest *Guest) {
	c.m.fleet.AwaitLease(ctx) // Without the lease the guest is frozen, and its silence must not be taken for a failure.
	if err := guest.machine.Continue(ctx); err != nil {
		c.m.log.Error("guest cannot go on after a save", "sandbox", c.id, "error", err)
		c.logFailure("end a guest", guest.machine.Kill(ctx))
	}
}
