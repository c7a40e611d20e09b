package lifecycle

import (
	"context"

	"torpor/internal/host/capacity"
	"torpor/internal/sandbox"
)

// holdStorage counts growth against a team's quota until release, or refuses it.
func (m *Manager) holdStorage(ctx context.Context, team string, growth func() int64) (release func(), err error) {
	if m.HoldStorage == nil {
		return func() {}, nil
	}
	return m.HoldStorage(ctx, team, growth)
}

// diskBytes is the size of a saved disk, whether or not this host has it.
func (m *Manager) diskBytes(saved sandbox.Saved) int64 {
	if bytes, err := m.host.Disks.Allocated(saved.Disk); err == nil {
		return bytes
	}
	return saved.DiskBytes
}

// snapshotBytes is about the size that a snapshot of the sandbox would have now.
func (o *owner) snapshotBytes(filesOnly bool) int64 {
	o.flushDisk()
	saved := o.current().Saved
	if guest := o.liveGuest(); guest != nil {
		saved.MemoryBytes = guest.machine.ImageBytes()
	}
	if filesOnly {
		return o.m.diskBytes(saved)
	}
	return o.m.diskBytes(saved) + saved.MemoryBytes
}

// admitRollback refuses a rollback whose snapshot of the present state the host or the team has no room for.
func (o *owner) admitRollback(ctx context.Context, target sandbox.Snapshot) (release func(), err error) {
	sb, guest := o.current(), o.liveGuest()
	var image int64
	if guest != nil {
		// The hibernation that writes this image could go further into the reserve than a snapshot may.
		release, err := o.m.claimRoomToSave(ctx, capacity.ForNewData, guest.machine)
		if err != nil {
			return nil, err
		}
		release()
		image = guest.machine.ImageBytes()
	}
	if sb.Refusal() != nil {
		image += target.Saved.MemoryBytes // The sandbox stays asleep, so it keeps the target's image too.
	}
	return o.m.holdStorage(ctx, sb.Team, func() int64 {
		o.flushDisk()
		return o.m.diskBytes(target.Saved) + image
	})
}

// flushDisk makes the size of a live sandbox's disk current.
func (o *owner) flushDisk() {
	if guest := o.liveGuest(); guest != nil {
		o.logFailure("flush a disk to measure it", guest.machine.Root().Sync())
	}
}
