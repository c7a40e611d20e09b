package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"torpor/internal/host/machine"
	"torpor/internal/host/statefiles"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// reserveSlot counts a guest that is about to start against Options.MaxGuests, until release.
func (c *controller) reserveSlot(ctx context.Context, sb sandbox.Sandbox) (release func(), err error) {
	limit := c.m.opts.MaxGuests
	if sb.Hidden {
		limit = 0
	}
	if !c.m.controllers.setStarting(c, true, limit) {
		return nil, c.m.fleet.Full(ctx)
	}
	return func() { c.m.controllers.setStarting(c, false, 0) }, nil
}

// restoreOrBoot wakes a hibernated sandbox: from its memory image if it has a good one, else from its disk.
func (c *controller) restoreOrBoot(ctx context.Context, w wakeup, start time.Time) error {
	if err := c.ensureLocal(ctx); err != nil {
		return err
	}
	if err := c.ensureScratch(ctx); err != nil {
		return err
	}
	sb := c.current()
	if err := c.m.archive.WillRun(ctx, sb.ID, sb.Revision); err != nil {
		return err
	}
	if sb.Saved.Memory != "" && c.isRetired(sb.Build) {
		if err := c.loseMemory(ctx, retiredReason(sb.Build)); err != nil {
			return err
		}
	}
	err := c.startGuest(ctx, w, start)
	if damage, ok := errors.AsType[*machine.DamagedMemory](err); ok {
		if err := c.loseMemory(ctx, c.explain(damage.Err)); err != nil {
			return err
		}
		return c.startGuest(ctx, w, start)
	}
	return err
}

func (c *controller) isRetired(binaries sandbox.Binaries) bool {
	return slices.Contains(c.m.opts.RetiredEngines, binaries.Engine)
}

func retiredReason(binaries sandbox.Binaries) string {
	return fmt.Sprintf("its engine, %s, was retired", binaries.Engine)
}

// ensureScratch gives an empty /scratch to a sandbox that comes from a snapshot or an archive.
func (c *controller) ensureScratch(ctx context.Context) error {
	sb := c.current()
	if sb.Scratch != "" {
		return nil
	}
	sb.Scratch = statefiles.NewDiskName()
	files := store.Files(sandbox.Saved{}, sb.Scratch)
	err := c.m.files.RecordPending(ctx, files)
	if err == nil {
		err = c.m.files.Create(ctx, sb.Scratch, sb.Resources.DiskBytes)
	}
	if err == nil {
		err = c.prepare(ctx, "scratch", sb, store.Commit{})
	}
	if err != nil {
		c.m.files.Discard(ctx, files)
	}
	return err
}

func (c *controller) startGuest(ctx context.Context, w wakeup, start time.Time) error {
	sb := c.current()
	starting := sb.Sealed(c.m.opts.Keys.Seal) // A worker of an earlier version may have stored it.
	starting.Revision++
	starting.Saved = sandbox.Saved{Disk: sb.Saved.Disk}
	starting.Build = sb.Build.RunningOn(c.m.opts.Binaries)
	restoring := sb.Saved.Memory != ""
	if !restoring {
		starting.Boots++
		starting.Build = c.m.opts.Binaries
	}
	// The image is valid only with the disk as it is, so it is durably spent before the guest runs.
	spent := false
	mach, err := c.launchMachine(ctx, starting, sb.Saved, func(placement sandbox.Placement) error {
		if restoring {
			starting.Host = placement
			starting.Host.Restoring = sb.Saved.Memory
		}
		if err := c.commit(ctx, "spend", starting, store.Commit{Leftovers: memoryFile(sb.Saved.Memory)}); err != nil {
			return err
		}
		spent = true
		return c.mayLaunch(ctx, sb.Owner.Fence, placement.Cgroup)
	})
	switch {
	case err == nil:
	case !spent || !restoring:
		return err
	case errors.Is(err, machine.ErrGuestRan):
		return &machine.DamagedMemory{Err: sandbox.Errorf(sandbox.Internal, "its restore failed after it had begun to run: %w", err)}
	default:
		const advice = "%w; its memory is kept, and `torpor reboot %s` would start it from its files instead"
		err = sandbox.Errorf(sandbox.KindOf(err), advice, err, c.id)
		return errors.Join(err, c.commit(ctx, "unspend", sb, store.Commit{}))
	}

	guest := newGuest(mach, starting.Boots)
	next := w.awake(starting)
	next.Host = mach.Placement()
	event := withDetail(sandbox.NewEvent(ctx, sandbox.EventWake, sb, next, w.cause, start), w.detail)
	var hooks []sandbox.Event
	unguard := guardStarting(c.m.opts.Disk, mach)
	if restoring {
		hooks = onResume(ctx, guest, sb, next, w)
	} else {
		event.Detail, hooks = "booted from disk", onBoot(ctx, guest, next, w.cause)
	}
	unguard()
	commit := events(slices.Concat([]sandbox.Event{event}, c.reportLocked(ctx, next), hooks)...)
	if err := c.persist(ctx, "wake", next, commit); err != nil {
		if !restoring || errors.Is(err, sandbox.ErrMoved) {
			mach.Remove(ctx)
			return err
		}
		// The stored record already says where the guest is, so its memory need not be given up.
		c.logFailure("store a wake", err)
		c.storeLater(ctx, "retry", unstored{record: next, events: commit.Events})
	}
	c.install(guest, next)
	c.discardLater(ctx, memoryFile(sb.Saved.Memory))
	return nil
}

// launchMachine starts a guest for sb, once the host has room. See machine.Launch.
func (c *controller) launchMachine(ctx context.Context, sb sandbox.Sandbox, from sandbox.Saved, beforeRun func(sandbox.Placement) error) (Machine, error) {
	m := c.m
	release, err := m.opts.Memory.ReserveStart(ctx, sb.Team, from.MemoryBytes)
	if err != nil {
		return nil, err
	}
	defer release()
	m.fleet.AwaitLease(ctx) // Without the lease the guests' cgroup is frozen, and no process can start in it.
	return m.opts.Machines.Launch(ctx, machine.Launch{
		Sandbox: sb, From: from, BeforeRun: beforeRun, Crowded: m.opts.Memory.Starting,
		Hurried: func() bool { return m.life.Err() != nil || c.deletes.Load() > 0 },
	})
}

func (c *controller) discardLater(ctx context.Context, files []store.File) {
	c.m.background.Go(func() { c.m.files.Discard(ctx, files) })
}

func memoryFile(name string) []store.File { return store.Files(sandbox.Saved{Memory: name}) }
