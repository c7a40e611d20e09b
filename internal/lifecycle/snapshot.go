package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"torpor/internal/host/capacity"
	"torpor/internal/host/statefiles"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// SnapshotOptions say what a snapshot holds.
type SnapshotOptions struct {
	// Name is taken from any snapshot of the team that has it, which stays under its id.
	Name      string
	FilesOnly bool
	// Reason defaults to ReasonUser.
	Reason sandbox.Reason
}

// Snapshot saves a sandbox in any state, and leaves it in that state.
func (m *Manager) Snapshot(ctx context.Context, ref string, opts SnapshotOptions) (snap sandbox.Snapshot, err error) {
	if opts.Name != "" {
		if err := sandbox.ValidateName(opts.Name); err != nil {
			return snap, err
		}
	}
	_, err = m.do(ctx, ref, turn{}, func(ctx context.Context, c *controller) (err error) {
		release, err := m.opts.Quota.HoldStorage(ctx, c.current().Team, func() int64 { return c.snapshotBytes(opts.FilesOnly) })
		if err != nil {
			return err
		}
		defer release()
		snap, err = c.snapshot(ctx, opts)
		return err
	})
	return snap, err
}

func (c *controller) snapshot(ctx context.Context, opts SnapshotOptions) (sandbox.Snapshot, error) {
	start := time.Now()
	saved, err := c.copyState(ctx, opts.FilesOnly)
	if err != nil {
		return sandbox.Snapshot{}, c.fail(ctx, sandbox.EventSnapshot, sandbox.CauseUser, start, err)
	}
	sb := c.withOverhead()
	snap := c.newSnapshot(sb, saved, cmp.Or(opts.Reason, sandbox.ReasonUser))
	commit := events(withDetail(sandbox.NewEvent(ctx, sandbox.EventSnapshot, sb, sb, sandbox.CauseUser, start), fmt.Sprintf("%s (%s)", snap.ID, snap.Reason)))
	commit.Snapshot = &snap
	snap.Name = opts.Name
	if err := c.commit(ctx, "snapshot", sb, commit); err != nil {
		c.m.files.Discard(ctx, store.Files(saved))
		return sandbox.Snapshot{}, c.fail(ctx, sandbox.EventSnapshot, sandbox.CauseUser, start, err)
	}
	return snap, nil
}

// withOverhead returns the record with what saving has cost, so that the next server does not charge it.
func (c *controller) withOverhead() sandbox.Sandbox {
	sb := c.current()
	if guest := c.liveGuest(); guest != nil {
		sb.Host = guest.machine.Placement()
	}
	return sb
}

func (c *controller) newSnapshot(sb sandbox.Sandbox, saved sandbox.Saved, reason sandbox.Reason) sandbox.Snapshot {
	saved.DiskBytes = c.m.files.DiskBytes(saved)
	return sandbox.Snapshot{
		ID: sandbox.NewID(sandbox.SnapshotPrefix), Team: sb.Team, SandboxID: sb.ID, Reason: reason, CreatedAt: time.Now(),
		Image: sb.Image, Env: sb.Env, Resources: sb.Resources, Mounts: sb.Mounts, Hooks: sb.Hooks, Saved: saved, Build: sb.Build,
		Owner: sb.Owner,
	}
}

// copyState makes a durable copy of the sandbox, whose files are leftovers until a record names them.
func (c *controller) copyState(ctx context.Context, filesOnly bool) (sandbox.Saved, error) {
	if err := cmp.Or(c.m.checkRoomToCreate(), c.ensureLocal(ctx)); err != nil {
		return sandbox.Saved{}, err
	}
	sb, guest := c.current(), c.liveGuest()
	saved := sandbox.Saved{Disk: statefiles.NewDiskName()}
	if !filesOnly && (guest != nil || sb.Saved.Memory != "") {
		saved.Memory, saved.MemoryBytes = statefiles.NewMemoryName(), sb.Saved.MemoryBytes
	}
	err := c.m.files.RecordPending(ctx, store.Files(saved))
	switch {
	case err != nil:
	case guest == nil:
		err = c.m.files.Copy(sb.Saved, saved)
	case filesOnly:
		err = copyLiveDisk(guest, saved.Disk)
	default:
		saved.MemoryBytes, err = c.copyLiveState(ctx, guest, saved)
	}
	if err != nil {
		c.m.files.Discard(ctx, store.Files(saved))
	}
	return saved, err
}

// copyLiveDisk copies the files as they are at one instant. Writers wait while it does.
func copyLiveDisk(guest *Guest, name string) error {
	// Most of the writing is done by the flush, before anything has to wait.
	if err := guest.machine.FlushDisk(); err != nil {
		return err
	}
	return guest.machine.CopyDisk(name)
}

// copyLiveState stops the guest only for the checkpoint and the clone, and seals the image afterwards.
func (c *controller) copyLiveState(ctx context.Context, guest *Guest, saved sandbox.Saved) (int64, error) {
	mach := guest.machine
	leave, err := c.m.opts.Memory.ReserveSave(ctx)
	if err != nil {
		return 0, err
	}
	defer leave()
	release, err := c.m.archive.ReserveRoom(ctx, capacity.ForNewData, mach.ImageBytes())
	if err != nil {
		return 0, err
	}
	defer release()
	defer func() { c.logFailure("restore a memory limit", mach.RestoreLimit(saved.Memory)) }()

	beforeHalt := func() error {
		if err := mach.FlushDisk(); err != nil {
			return err
		}
		// Requests in flight need not end: the source keeps its connections, and copies drop them.
		c.drain(0)
		return nil
	}
	return mach.Snapshot(ctx, ctx, saved, beforeHalt, func() error {
		defer c.unbar()
		c.continueGuest(ctx, guest)
		if c.current().State == sandbox.Paused {
			return mach.Freeze(ctx)
		}
		return nil
	})
}

// changedSinceSnapshot reports whether the guest has worked since its last periodic snapshot.
func (c *controller) changedSinceSnapshot(guest *Guest) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lastActive.After(guest.snapshotAt)
}

// resumeSnapshotClock gives an adopted guest what the last server knew only in memory: when its last
// periodic snapshot was taken, and whether it has worked since.
func (c *controller) resumeSnapshotClock(ctx context.Context, guest *Guest, sb sandbox.Sandbox) error {
	last, _, err := c.m.store.Snapshots(ctx, sandbox.SnapshotFilter{SandboxID: c.id, Reason: sandbox.ReasonPeriodic, Limit: 1})
	guest.snapshotAt = sb.CreatedAt
	if len(last) > 0 {
		guest.snapshotAt = last[0].CreatedAt
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastActive = sb.LastUsedAt
	// Neither requests to a running sandbox nor the jobs of a paused one are stored.
	if sb.State == sandbox.Running || isDue(sb.WakeAt()) {
		c.lastActive = time.Now()
	}
	return err
}

// snapshotPeriodically takes one, and removes the oldest past the number to keep. One that the
// team's quota refuses is left out, with an event.
func (c *controller) snapshotPeriodically(ctx context.Context) error {
	start, sb := time.Now(), c.current()
	old, _, err := c.m.store.Snapshots(ctx, sandbox.SnapshotFilter{SandboxID: c.id, Reason: sandbox.ReasonPeriodic, Limit: store.MaxPage})
	if err != nil {
		return err
	}
	old = old[min(len(old), sb.Policy.SnapshotKeep-1):]
	release, err := c.m.opts.Quota.HoldStorage(ctx, sb.Team, func() int64 {
		growth := c.snapshotBytes(false)
		for _, snap := range old {
			growth -= c.m.files.DiskBytes(snap.Saved) + snap.Saved.MemoryBytes
		}
		return growth
	})
	if sandbox.KindOf(err) == sandbox.Exhausted {
		_ = c.fail(ctx, sandbox.EventSnapshot, sandbox.CauseUser, start, err)
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	if _, err := c.snapshot(ctx, SnapshotOptions{Reason: sandbox.ReasonPeriodic}); err != nil {
		return err
	}
	for _, snap := range old {
		err = errors.Join(err, c.m.DeleteSnapshot(sandbox.AsSystem(ctx), snap.ID))
	}
	return err
}
