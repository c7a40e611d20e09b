package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/host/capacity"
	"torpor/internal/host/memimage"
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
	_, err = m.do(ctx, ref, func(ctx context.Context, o *owner) (err error) {
		release, err := m.holdStorage(ctx, o.current().Team, func() int64 { return o.snapshotBytes(opts.FilesOnly) })
		if err != nil {
			return err
		}
		defer release()
		snap, err = o.snapshot(ctx, opts)
		return err
	})
	return snap, err
}

func (o *owner) snapshot(ctx context.Context, opts SnapshotOptions) (sandbox.Snapshot, error) {
	start := time.Now()
	saved, err := o.copyState(ctx, opts.FilesOnly)
	if err != nil {
		return sandbox.Snapshot{}, o.fail(ctx, sandbox.EventSnapshot, sandbox.CauseUser, start, err)
	}
	sb := o.withOverhead()
	snap := o.m.newSnapshot(sb, saved, cmp.Or(opts.Reason, sandbox.ReasonUser))
	commit := events(withDetail(newEvent(ctx, sandbox.EventSnapshot, sb, sb, sandbox.CauseUser, start), fmt.Sprintf("%s (%s)", snap.ID, snap.Reason)))
	commit.Snapshot = &snap
	snap.Name = opts.Name
	if err := o.commit(ctx, "snapshot", sb, commit); err != nil {
		o.m.discard(ctx, store.Files(saved))
		return sandbox.Snapshot{}, o.fail(ctx, sandbox.EventSnapshot, sandbox.CauseUser, start, err)
	}
	return snap, nil
}

// withOverhead returns the record with what saving has cost, so that the next server does not charge it.
func (o *owner) withOverhead() sandbox.Sandbox {
	sb := o.current()
	if guest := o.liveGuest(); guest != nil {
		sb.Host = guest.machine.Placement()
	}
	return sb
}

func (m *Manager) newSnapshot(sb sandbox.Sandbox, saved sandbox.Saved, reason sandbox.Reason) sandbox.Snapshot {
	saved.DiskBytes = m.diskBytes(saved)
	return sandbox.Snapshot{
		ID: sandbox.NewID(sandbox.SnapshotPrefix), Team: sb.Team, SandboxID: sb.ID, Reason: reason, CreatedAt: time.Now(),
		Image: sb.Image, Env: sb.Env, Resources: sb.Resources, Mounts: sb.Mounts, Hooks: sb.Hooks, Saved: saved, Build: sb.Build,
		Owner: sb.Owner,
	}
}

// copyState makes a durable copy of the sandbox, whose files are leftovers until a record claims them.
func (o *owner) copyState(ctx context.Context, filesOnly bool) (sandbox.Saved, error) {
	if err := cmp.Or(o.m.checkRoomToCreate(), o.ensureLocal(ctx)); err != nil {
		return sandbox.Saved{}, err
	}
	sb, guest := o.current(), o.liveGuest()
	saved := sandbox.Saved{Disk: newDiskName()}
	if !filesOnly && (guest != nil || sb.Saved.Memory != "") {
		saved.Memory, saved.MemoryBytes = newMemoryName(), sb.Saved.MemoryBytes
	}
	err := o.m.expect(ctx, store.Files(saved))
	switch {
	case err != nil:
	case guest == nil:
		err = o.m.copySource(ctx, source{saved: sb.Saved}, saved)
	case filesOnly:
		err = copyLiveDisk(guest, saved.Disk)
	default:
		saved.MemoryBytes, err = o.copyLiveState(ctx, guest, saved)
	}
	if err != nil {
		o.m.discard(ctx, store.Files(saved))
	}
	return saved, err
}

// copyLiveDisk copies the files as they are at one instant. Writers wait while it does.
func copyLiveDisk(guest *Guest, name string) error {
	root := guest.machine.Root()
	// Most of the writing is done by the sync, before anything has to wait.
	if err := root.Sync(); err != nil {
		return err
	}
	return errors.Join(root.CloneTo(name), fault.Point("copy.live-disk"))
}

// copyLiveState stops the guest only for the checkpoint and the clone, and seals the image afterwards.
func (o *owner) copyLiveState(ctx context.Context, guest *Guest, saved sandbox.Saved) (int64, error) {
	mach, dir := guest.machine, o.m.host.Data.Memory(saved.Memory)
	leave, err := occupy(ctx, o.m.saves)
	if err != nil {
		return 0, err
	}
	defer leave()
	release, err := o.m.claimRoomToSave(ctx, capacity.ForNewData, mach)
	if err != nil {
		return 0, err
	}
	defer release()
	if err := mach.Root().Sync(); err != nil {
		return 0, err
	}
	defer func() { o.logFailure("restore a memory limit", mach.RestoreLimit(dir)) }()

	// Requests in flight need not end: the source keeps its connections, and copies drop them.
	o.drain(0)
	var manifest memimage.Manifest
	if err = mach.Halt(ctx); err == nil {
		manifest, err = mach.Checkpoint(ctx, dir)
	}
	if err == nil {
		err = errors.Join(mach.Root().CloneTo(saved.Disk), fault.Point("copy.live-disk"))
	}
	o.continueGuest(ctx, guest)
	if o.current().State == sandbox.Paused {
		err = errors.Join(err, mach.Freeze(ctx))
	}
	o.unbar()
	if err != nil {
		return 0, err
	}
	size, err := memimage.Seal(ctx, dir, manifest)
	return size, errors.Join(err, fault.Point("copy.sealed"))
}

// changedSinceSnapshot reports whether the guest has worked since its last periodic snapshot.
func (o *owner) changedSinceSnapshot(guest *Guest) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.lastActive.After(guest.snapshotAt)
}

// resumeSnapshotClock gives an adopted guest what the last server knew only in memory: when its last
// periodic snapshot was taken, and whether it has worked since.
func (o *owner) resumeSnapshotClock(ctx context.Context, guest *Guest, sb sandbox.Sandbox) error {
	last, _, err := o.m.store.Snapshots(ctx, sandbox.SnapshotFilter{SandboxID: o.id, Reason: sandbox.ReasonPeriodic, Limit: 1})
	guest.snapshotAt = sb.CreatedAt
	if len(last) > 0 {
		guest.snapshotAt = last[0].CreatedAt
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lastActive = sb.LastUsedAt
	// Neither requests to a running sandbox nor the jobs of a paused one are stored.
	if sb.State == sandbox.Running || isDue(sb.WakeAt()) {
		o.lastActive = time.Now()
	}
	return err
}

// snapshotPeriodically takes one, and removes the oldest past the number to keep. One that the
// team's quota refuses is left out, with an event.
func (o *owner) snapshotPeriodically(ctx context.Context) error {
	start, sb := time.Now(), o.current()
	old, _, err := o.m.store.Snapshots(ctx, sandbox.SnapshotFilter{SandboxID: o.id, Reason: sandbox.ReasonPeriodic, Limit: store.MaxPage})
	if err != nil {
		return err
	}
	old = old[min(len(old), sb.Policy.SnapshotKeep-1):]
	release, err := o.m.holdStorage(ctx, sb.Team, func() int64 {
		growth := o.snapshotBytes(false)
		for _, snap := range old {
			growth -= o.m.diskBytes(snap.Saved) + snap.Saved.MemoryBytes
		}
		return growth
	})
	if sandbox.KindOf(err) == sandbox.Exhausted {
		_ = o.fail(ctx, sandbox.EventSnapshot, sandbox.CauseUser, start, err)
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	if _, err := o.snapshot(ctx, SnapshotOptions{Reason: sandbox.ReasonPeriodic}); err != nil {
		return err
	}
	for _, snap := range old {
		err = errors.Join(err, o.m.DeleteSnapshot(sandbox.AsSystem(ctx), snap.ID))
	}
	return err
}
