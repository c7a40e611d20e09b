package lifecycle

import (
	"context"

	"torpor/internal/host/capacity"
	"torpor/internal/sandbox"
)

func (m *Manager) checkRoomToCreate() error { return m.opts.Disk.Room().Check(capacity.ForNewData) }

// snapshotBytes is about the size that a snapshot of the sandbox would have now.
func (c *controller) snapshotBytes(filesOnly bool) int64 {
	c.flushDisk()
	saved := c.current().Saved
	if guest := c.liveGuest(); guest != nil {
		saved.MemoryBytes = guest.machine.ImageBytes()
	}
	if filesOnly {
		return c.m.files.DiskBytes(saved)
	}
	return c.m.files.DiskBytes(saved) + saved.MemoryBytes
}

// admitRollback refuses a rollback whose snapshot of the present state the host or the team has no room for.
func (c *controller) admitRollback(ctx context.Context, target sandbox.Snapshot) (release func(), err error) {
	sb, guest := c.current(), c.liveGuest()
	var image int64
	if guest != nil {
		// The hibernation that writes this image could go further into the reserve than a snapshot may.
		release, err := c.m.archive.ReserveRoom(ctx, capacity.ForNewData, guest.machine.ImageBytes())
		if err != nil {
			return nil, err
		}
		release()
		image = guest.machine.ImageBytes()
	}
	if sb.Refusal() != nil {
		image += target.Saved.MemoryBytes // The sandbox stays asleep, so it keeps the target's image too.
	}
	return c.m.opts.Quota.HoldStorage(ctx, sb.Team, func() int64 {
		c.flushDisk()
		return c.m.files.DiskBytes(target.Saved) + image
	})
}

// flushDisk makes the size of a live sandbox's disk current.
func (c *controller) flushDisk() {
	if guest := c.liveGuest(); guest != nil {
		c.logFailure("flush a disk to measure it", guest.machine.FlushDisk())
	}
}
