package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/host/memimage"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// sleep says why and how a sandbox goes to sleep.
type sleep struct {
	cause  sandbox.Cause
	detail string
	// hold replaces the sandbox's, unless it is HoldNone.
	hold sandbox.Hold
	// The rest are for hibernations.
	filesOnly, expire bool
	// yield abandons the hibernation when a request arrives.
	yield  bool
	adjust func(*sandbox.Sandbox)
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
func (o *owner) pause(ctx context.Context, s sleep) error {
	o.drain(0)
	guest := o.liveGuest()
	if guest != nil && s.hold != sandbox.HoldNone {
		o.onPause(ctx, guest, "pause", s.cause)
	}
	start, sb := time.Now(), o.current()
	next := sb
	if sb.State == sandbox.Running {
		if err := errors.Join(fault.Point("pause.freeze"), guest.machine.Freeze(ctx)); err != nil {
			return o.fail(ctx, sandbox.EventPause, s.cause, start, errors.Join(err, o.carryOn(ctx, guest)))
		}
		next.Enter(sandbox.Paused, s.cause, time.Now())
	}
	next.Cause = s.cause
	s.apply(&next)
	err := o.commit(ctx, "pause", next, events(withDetail(newEvent(ctx, sandbox.EventPause, sb, next, s.cause, start), s.detail)))
	if err != nil && guest != nil {
		return errors.Join(err, o.carryOn(ctx, guest))
	}
	return err
}

// carryOn puts a guest back in the state that its record has, after a sleep that did not happen.
func (o *owner) carryOn(ctx context.Context, guest *Guest) error {
	sb := o.current()
	if sb.State == sandbox.Paused {
		return guest.machine.Freeze(ctx)
	}
	if err := guest.machine.Thaw(); err != nil || !guest.warned {
		return err
	}
	return o.m.store.Apply(ctx, events(o.onResume(ctx, guest, sb, sb, wakeup{cause: sb.Cause, resumeCause: "abandoned"})...))
}

// hibernate takes the sandbox off the host, or expires it. After an error it is as it was.
func (o *owner) hibernate(ctx context.Context, s sleep) error {
	o.drain(0)
	guest := o.liveGuest()
	if guest != nil {
		o.onPause(ctx, guest, "hibernate", s.cause)
	}
	kind, state := sandbox.EventHibernate, sandbox.Hibernated
	if s.expire {
		kind, state = sandbox.EventExpire, sandbox.Expired
	}
	start, sb := time.Now(), o.current()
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
		saved, err = o.saveMemory(ctx, guest, s)
	}

	next := withoutGuest(o.current(), state, s.cause)
	next.Saved = saved
	s.apply(&next)
	if s.expire {
		next.Hold, next.DeleteAt, next.DeleteAnnounced = sandbox.HoldNone, time.Time{}, false
		if retention := o.m.opts.ExpiredRetention; retention != units.Never {
			next.DeleteAt = next.StateSince.Add(retention)
		}
	}
	if err == nil {
		event := withDetail(newEvent(ctx, kind, sb, next, s.cause, start), s.describe(saved))
		if err = o.persist(ctx, "hibernate", next, store.Commit{Events: []sandbox.Event{event}, Leftovers: dropped}); err != nil && guest != nil && !s.filesOnly {
			o.abandonSave(ctx, guest, saved.Memory)
		}
	}
	if err != nil {
		if guest != nil && !guest.machine.Dying() {
			o.logFailure("carry on after a failed hibernation", o.carryOn(ctx, guest))
		}
		if errors.Is(err, errYielded) {
			event := newEvent(ctx, kind, sb, sb, s.cause, start)
			event.Error = "abandoned: " + errYielded.Error()
			o.storeLater(ctx, event)
			return err
		}
		return o.fail(ctx, kind, s.cause, start, err)
	}
	changed := guest != nil && o.changedSinceSnapshot(guest)
	o.endGuest(ctx, next)
	o.unbar()
	o.m.discard(ctx, dropped)
	if changed && next.Policy.SnapshotEvery != units.Never {
		o.logFailure("take a periodic snapshot", o.snapshotPeriodically(ctx))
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
func (o *owner) saveMemory(ctx context.Context, guest *Guest, s sleep) (sandbox.Saved, error) {
	saved := sandbox.Saved{Disk: o.current().Saved.Disk, Memory: newMemoryName()}
	mach, dir, work := guest.machine, o.m.host.Data.Memory(saved.Memory), ctx
	if s.yield {
		var stop func()
		work, stop = o.yielding(ctx)
		defer stop()
	}
	leave, err := occupy(work, o.m.saves)
	if err != nil {
		return saved, err
	}
	defer leave()
	release, err := o.claimRoomToHibernate(work, mach)
	if err != nil {
		return saved, err
	}
	defer release()
	if err := o.m.expect(ctx, memoryFile(saved.Memory)); err != nil {
		return saved, err
	}

	var manifest memimage.Manifest
	if s.cause.KeepsTimers() && o.current().Hold == sandbox.HoldNone {
		err = o.findTimer(work, guest)
	}
	if err == nil {
		err = mach.Halt(ctx)
	}
	if err == nil {
		err = mach.Disconnect()
	}
	if err == nil {
		writing, stop := context.WithCancel(work)
		go memimage.WriteBehind(writing, dir)
		manifest, err = mach.Checkpoint(work, dir)
		stop()
	}
	if err == nil {
		saved.MemoryBytes, err = o.m.sealWithDisks(work, dir, manifest, mach.SyncDisks)
	}
	if err != nil {
		o.abandonSave(ctx, guest, saved.Memory)
		if errors.Is(context.Cause(work), errYielded) {
			return saved, errYielded
		}
		return saved, fmt.Errorf("save memory: %w", err)
	}
	return saved, nil
}

// sealWithDisks returns as soon as ctx ends, although a sync cannot be interrupted.
func (m *Manager) sealWithDisks(ctx context.Context, dir string, manifest memimage.Manifest, syncDisks func() error) (int64, error) {
	var size int64
	results := make(chan error, 2)
	m.background.Go(func() { results <- syncDisks() })
	m.background.Go(func() {
		var err error
		size, err = memimage.Seal(ctx, dir, manifest)
		results <- errors.Join(err, fault.Point("save.sealed"))
	})
	var failure error
	for range cap(results) {
		select {
		case err := <-results:
			failure = errors.Join(failure, err)
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
	return size, failure
}

// abandonSave lets a halted guest go on, and removes its image.
func (o *owner) abandonSave(ctx context.Context, guest *Guest, memory string) {
	o.continueGuest(ctx, guest)
	o.m.background.Go(func() {
		o.m.discard(ctx, memoryFile(memory))
		_ = guest.machine.RestoreLimit(o.m.host.Data.Memory(memory)) // the guest may have ended meanwhile
	})
}

// continueGuest ends a guest that cannot go on, so that the loss is reported rather than left to hang.
func (o *owner) continueGuest(ctx context.Context, guest *Guest) {
	o.m.Cluster.AwaitLease(ctx) // A frozen guest cannot answer, and is not to blame.
	if err := guest.machine.Continue(ctx); err != nil {
		o.m.log.Error("guest cannot go on after a save", "sandbox", o.id, "error", err)
		o.logFailure("end a guest", guest.machine.Kill(ctx))
	}
}
