package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"time"

	"torpor/internal/host/machine"
	"torpor/internal/host/statefiles"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// spawn makes a sandbox with the settings in sb, for a create or a fork. No record exists until it
// runs, so a failure or a crash leaves only leftovers.
func (m *Manager) spawn(ctx context.Context, sb sandbox.Sandbox, from source) (sandbox.Sandbox, error) {
	start := time.Now()
	sb = sb.Sealed(m.opts.Keys.Seal)
	sb.ID, sb.Seeds, sb.CreatorKey = sandbox.NewID(sandbox.SandboxPrefix), sandbox.NewSeeds(), sandbox.ActorOf(ctx).KeyID
	c := m.controllers.ref(sb.ID)
	defer c.unref()
	c.loadOnce.Do(func() {}) // There is no record to load.

	if err := m.checkRoomToCreate(); err != nil {
		return sandbox.Sandbox{}, err
	}
	releaseStorage, err := m.opts.Quota.HoldStorage(ctx, sb.Team, func() int64 { return m.files.DiskBytes(from.saved) })
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer releaseStorage()
	releaseQuota, err := m.opts.Quota.Admit(ctx, sb)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer releaseQuota()
	releaseSlot, err := c.reserveSlot(ctx, sb)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer releaseSlot()

	sb.Boots, sb.Revision, sb.Build, sb.Owner = 1, 1, m.opts.Binaries, m.fleet.Self()
	sb.BeganWithFiles = from.saved.Disk != ""
	err = c.do(context.WithoutCancel(ctx), turn{unchecked: true}, func(ctx context.Context) error {
		if err := c.createGuest(ctx, sb, from, start); err != nil {
			told := sandbox.Report(m.log.With("sandbox", sb.ID, "team", sb.Team), "create failed", err)
			return sandbox.Errorf(told.Kind, "cannot create a sandbox: %s", told.Message)
		}
		sb = c.current()
		return nil
	})
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	return sb, nil
}

// canBootAhead reports whether a guest of the warm pool, which has empty disks and no volumes, would do.
func canBootAhead(sb sandbox.Sandbox, from source) bool {
	return from.saved.Disk == "" && len(sb.Mounts) == 0 && !sb.Hidden
}

// createGuest takes a guest that has booted already if it can, and otherwise makes files and starts one.
func (c *controller) createGuest(ctx context.Context, sb sandbox.Sandbox, from source, start time.Time) (err error) {
	m := c.m
	var files []store.File
	defer func() {
		if err != nil {
			m.files.Discard(ctx, files)
		}
	}()
	if canBootAhead(sb, from) {
		if ready := m.opts.Machines.TakeBooted(ctx, sb); ready != nil {
			defer ready.Release()
			sb.Saved, sb.Scratch = sandbox.Saved{Disk: ready.Disk}, ready.Scratch
			files = store.Files(sb.Saved, sb.Scratch)
			return c.storeNew(ctx, sb, from, firstGuest{machine: ready.Machine}, start)
		}
	}

	copied := sandbox.Saved{Disk: statefiles.NewDiskName(), Copied: true}
	if from.saved.Memory != "" && !c.isRetired(from.binaries) {
		copied.Memory, copied.MemoryBytes = statefiles.NewMemoryName(), from.saved.MemoryBytes
	}
	sb.Saved, sb.Scratch = sandbox.Saved{Disk: copied.Disk}, statefiles.NewDiskName()
	files = store.Files(copied, sb.Scratch)
	if err := m.files.RecordPending(ctx, files); err != nil {
		return err
	}
	if err := m.files.Create(ctx, sb.Scratch, sb.Resources.DiskBytes); err != nil {
		return err
	}
	if from.saved.Disk == "" {
		err = m.files.CreateRoot(ctx, copied.Disk, sb.Resources.DiskBytes)
	} else {
		err = m.copySource(ctx, from, copied)
	}
	if growth := sb.Resources.DiskBytes - from.diskBytes; err == nil && from.diskBytes > 0 && growth > 0 {
		err = m.files.Grow(ctx, copied.Disk, growth)
	}
	if err != nil {
		return err
	}
	first, err := c.launchCopy(ctx, &sb, from, copied)
	if err != nil {
		return err
	}
	if err := c.storeNew(ctx, sb, from, first, start); err != nil {
		return err
	}
	c.discardLater(ctx, memoryFile(copied.Memory))
	return nil
}

// firstGuest is how a new sandbox started.
type firstGuest struct {
	machine  Machine
	restored bool
	// lost says why the source's memory was not restored, if it had any.
	lost string
}

// launchCopy restores the copied memory if it can, and otherwise boots from the copied disk.
func (c *controller) launchCopy(ctx context.Context, sb *sandbox.Sandbox, from source, copied sandbox.Saved) (first firstGuest, err error) {
	// The guest has no record yet, so only the lease can forbid its start.
	checkLease := func(sandbox.Placement) error { return c.m.fleet.CheckLease() }
	if copied.Memory != "" {
		sb.Build = from.binaries.RunningOn(c.m.opts.Binaries)
		first.machine, err = c.launchMachine(ctx, *sb, copied, checkLease)
		first.restored = err == nil
		damage, damaged := errors.AsType[*machine.DamagedMemory](err)
		if !damaged {
			return first, err
		}
		first.lost = c.explain(damage.Err)
	} else if from.saved.Memory != "" {
		first.lost = "the engine that saved its memory was retired"
	}
	sb.Build = c.m.opts.Binaries
	first.machine, err = c.launchMachine(ctx, *sb, sb.Saved, checkLease)
	return first, err
}

// storeNew runs a new sandbox's hooks, and stores its record.
func (c *controller) storeNew(ctx context.Context, sb sandbox.Sandbox, from source, first firstGuest, start time.Time) error {
	mach, now := first.machine, time.Now()
	sb.CreatedAt, sb.StartedAt, sb.RuntimeLeft, sb.Host = now, now, sb.Policy.MaxRuntime, mach.Placement()
	sb.Enter(sandbox.Running, sandbox.CauseUser, now)
	sb.Timeout.EndAt = time.Time{}
	if sb.Timeout.Length > 0 {
		sb.Timeout.EndAt = now.Add(sb.Timeout.Length)
	}
	sb.MarkUsed(now)
	created := sandbox.NewEvent(ctx, sandbox.EventCreate, sandbox.Sandbox{}, sb, sandbox.CauseUser, start)
	// The event is dated at the creation, so that a sandbox's history covers all of its life.
	created.Time, created.Detail = sb.CreatedAt, "from "+cmp.Or(sb.Parent, sb.Image.Name, "an image")
	results := append([]sandbox.Event{created}, c.reportLocked(ctx, sb)...)
	if first.lost != "" {
		sb.MemoryLostAt = now
		results = append(results, withDetail(sandbox.NewEvent(ctx, sandbox.EventMemoryLost, sb, sb, sandbox.CauseCrash, now), first.lost))
	}
	guest := newGuest(mach, sb.Boots)
	unguard := guardStarting(c.m.opts.Disk, mach)
	switch {
	case first.restored && sb.Parent != "":
		resumed := wakeup{cause: sandbox.CauseUser, resumeCause: from.resumeCause}
		results = append(results, onResume(ctx, guest, sandbox.Sandbox{AsleepSince: from.savedAt}, sb, resumed)...)
	case first.restored:
		// To its user, a sandbox from a template is starting, even if its processes were saved running.
		results = append(results, runHook(ctx, guest, sb, "on-start", sb.Hooks.OnStart, sandbox.CauseUser, nil)...)
	default:
		results = append(results, onBoot(ctx, guest, sb, sandbox.CauseUser)...)
	}
	unguard()
	if err := c.persist(ctx, "create", sb, store.Commit{Events: results, Labels: true}); err != nil {
		mach.Remove(ctx)
		return err
	}
	c.install(guest, sb)
	return nil
}
