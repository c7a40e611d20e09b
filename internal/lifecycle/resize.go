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

// memoryMargin is how much a smaller sandbox must have free, so that its first command costs no process its life.
const memoryMargin = 32 * units.MiB

// checkResize refuses a size in which a sandbox's or a snapshot's state would not fit. memoryUsed is zero if it has no processes.
func checkResize(from, to sandbox.Resources, memoryUsed int64) error {
	switch needed := (memoryUsed + memoryMargin + units.MiB - 1) / units.MiB * units.MiB; {
	case to.DiskBytes < from.DiskBytes:
		return sandbox.Errorf(sandbox.Invalid, "a disk cannot shrink: ask for %s or more", units.FormatSize(from.DiskBytes))
	case memoryUsed == 0:
	case to.MemoryBytes < min(from.MemoryBytes, needed):
		return sandbox.Errorf(sandbox.Conflict, "its processes need %s of memory: ask for that much, or do without some of them",
			units.FormatSize(min(from.MemoryBytes, needed)))
	case to.Processes < from.Processes:
		return sandbox.Errorf(sandbox.Conflict, "the limit of %d processes can go down only while there are none, as after `torpor hibernate --files-only`", from.Processes)
	}
	return nil
}

func describeSize(size sandbox.Resources) string {
	return fmt.Sprintf("size (%d CPUs, %s of memory, %s of disk, %d processes)",
		size.CPUs, units.FormatSize(size.MemoryBytes), units.FormatSize(size.DiskBytes), size.Processes)
}

// resize gives the sandbox another size, and makes the other changes of adjust in the same commit.
//
// A guest keeps one size for its life, so a live sandbox is hibernated first, and then woken unless it is
// held. A crash thus finds the sandbox with one whole size or the other.
func (c *controller) resize(ctx context.Context, size sandbox.Resources, detail string, adjust func(*sandbox.Sandbox)) error {
	start, before := time.Now(), c.current()
	wakes := before.State.Live() && before.Hold == sandbox.HoldNone
	release, err := c.admitResize(ctx, size, wakes)
	if err != nil {
		return err
	}
	defer release()
	if before.State.Live() {
		if err := c.awaitRequests(); err != nil {
			return err
		}
		// Interrupted has the next server wake it, if this one dies first.
		keepAwake := func(sb *sandbox.Sandbox) { sb.Interrupted, sb.KeepAwakeUntil = wakes, before.KeepAwakeUntil }
		if err := c.hibernate(ctx, sleep{cause: sandbox.CauseUser, detail: "to resize", adjust: keepAwake}); err != nil {
			return err
		}
	}
	// The guest may have grown since it was measured.
	if err = checkResize(before.Resources, size, c.current().Saved.MemoryBytes); err == nil {
		if err = c.storeSize(ctx, size, detail, adjust, start); err != nil {
			err = c.fail(ctx, sandbox.EventUpdate, sandbox.CauseUser, start, err)
		}
	}
	if !wakes {
		return err
	}
	if wakeErr := c.wake(ctx, wakeup{cause: sandbox.CauseUser}); wakeErr != nil && err == nil {
		return sandbox.Errorf(sandbox.KindOf(wakeErr), "sandbox %s was resized, but is not awake: %v", c.id, wakeErr)
	}
	return err
}

// admitResize refuses a size that the sandbox's use, the host or the team's quota does not allow.
func (c *controller) admitResize(ctx context.Context, size sandbox.Resources, wakes bool) (release func(), err error) {
	m, sb := c.m, c.current()
	from, memoryUsed := sb.Resources, sb.Saved.MemoryBytes
	if guest := c.liveGuest(); guest != nil {
		memoryUsed = guest.machine.ImageBytes()
	}
	if err := checkResize(from, size, memoryUsed); err != nil {
		return nil, err
	}
	if size.DiskBytes > from.DiskBytes {
		if err := m.checkRoomToCreate(); err != nil {
			return nil, err
		}
	}
	var raised sandbox.Resources
	if size.CPUs > from.CPUs {
		raised.CPUs = size.CPUs
	}
	if size.MemoryBytes > from.MemoryBytes {
		raised.MemoryBytes = size.MemoryBytes
	}
	if err := m.opts.Memory.Fit(&size, raised); err != nil {
		return nil, err
	}
	if !wakes && raised == (sandbox.Resources{}) {
		return func() {}, nil
	}
	sb.Resources, sb.State = size, sandbox.Hibernated // A paused sandbox would be taken to have its memory already.
	if !wakes {                                       // Its wake is judged with the others that run then.
		return func() {}, m.opts.Quota.CheckSize(sb)
	}
	return m.opts.Quota.Admit(ctx, sb)
}

// storeSize swaps a sleeper's disks for larger copies, if it is to have them, in the commit that stores its size.
func (c *controller) storeSize(ctx context.Context, size sandbox.Resources, detail string, adjust func(*sandbox.Sandbox), start time.Time) (err error) {
	growth := size.DiskBytes - c.current().Resources.DiskBytes
	if growth > 0 {
		if err := c.ensureLocal(ctx); err != nil {
			return err
		}
	}
	sb := c.current()
	next := sb.Clone()
	next.Resources = size
	adjust(&next)
	if sb.State != sandbox.Expired {
		next.MarkUsed(start)
	}
	var replaced, made []store.File
	if growth > 0 {
		next.Revision++
		next.Saved.Disk = statefiles.NewDiskName()
		if sb.Scratch != "" {
			next.Scratch = statefiles.NewDiskName()
		}
		replaced = store.Files(sandbox.Saved{Disk: sb.Saved.Disk}, sb.Scratch)
		made = store.Files(sandbox.Saved{Disk: next.Saved.Disk}, next.Scratch)
		err = c.growCopies(ctx, replaced, made, growth)
	}
	if err == nil {
		event := withDetail(sandbox.NewEvent(ctx, sandbox.EventUpdate, sb, next, sandbox.CauseUser, start), detail)
		err = c.commit(ctx, "resize", next, store.Commit{Events: []sandbox.Event{event}, Labels: true, Leftovers: replaced})
	}
	if err != nil {
		replaced = made
	}
	c.m.files.Discard(ctx, replaced)
	return err
}

// growCopies makes each disk of to as a larger copy of its counterpart in from.
func (c *controller) growCopies(ctx context.Context, from, to []store.File, growth int64) error {
	files := c.m.files
	if err := files.RecordPending(ctx, to); err != nil {
		return err
	}
	for i := range from {
		if err := files.Clone(from[i].Name, to[i].Name); err != nil {
			return err
		}
		if err := errors.Join(files.Grow(ctx, to[i].Name, growth), fault.Point("resize.disk")); err != nil {
			return err
		}
	}
	return nil
}
