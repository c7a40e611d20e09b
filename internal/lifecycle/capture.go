package lifecycle

import (
	"cmp"
	"context"
	"errors"

	"torpor/internal/base/fault"
	"torpor/internal/host/statefiles"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Capturer is the manager as the archive's replicator sees it: the steps of a copy or an eviction that
// need a sandbox's turn or a snapshot's lock. They work during a shutdown too, for the last copies.
type Capturer struct{ m *Manager }

// Capturer returns the manager's side of copies and evictions.
func (m *Manager) Capturer() Capturer { return Capturer{m} }

func (p Capturer) do(ctx context.Context, id string, step func(context.Context, *controller) error) error {
	_, err := p.m.do(sandbox.AsSystem(ctx), id, turn{atShutdown: true}, func(ctx context.Context, c *controller) error {
		c.archiving.Store(true)
		defer c.archiving.Store(false)
		return step(ctx, c)
	})
	return err
}

// Busy reports whether a sandbox's turn is taken, other than by the archive.
func (p Capturer) Busy(id string) bool {
	c := p.m.controllers.ref(id)
	defer c.unref()
	return c.inTransition()
}

// Capture calls open while a sandbox cannot change, with the path of a temporary copy of its disk.
//
// A sandbox that has a guest is captured only if wantedAwake returns true for it. open is then given
// a version, if one can be told, that changes with its files. If that equals known, no copy is made
// and diskPath is empty.
func (p Capturer) Capture(ctx context.Context, id, known string, wantedAwake func(sandbox.Sandbox) bool, open func(sb sandbox.Sandbox, diskPath, version string) error) error {
	files, copied := p.m.files, sandbox.Saved{Disk: statefiles.NewDiskName()}
	recorded := false
	err := p.do(ctx, id, func(ctx context.Context, c *controller) error {
		sb, guest := c.current(), c.liveGuest()
		if guest != nil && !wantedAwake(sb) {
			return nil
		}
		if known != "" && guest != nil && guest.machine.FilesVersion() == known {
			return open(sb, "", known)
		}
		if err := files.RecordPending(ctx, store.Files(copied)); err != nil {
			return err
		}
		recorded = true
		var version string
		var err error
		if guest == nil {
			err = files.Clone(sb.Saved.Disk, copied.Disk)
		} else {
			err = copyLiveDisk(guest, copied.Disk)
		}
		// Copying itself writes a little, and only a frozen guest is sure to have added nothing.
		if guest != nil && sb.State == sandbox.Paused {
			version = guest.machine.FilesVersion()
		}
		if err := errors.Join(err, fault.Point("archive.captured")); err != nil {
			return err
		}
		return open(sb, files.Path(copied.Disk), version)
	})
	if recorded {
		files.Discard(ctx, store.Files(copied))
	}
	return err
}

// SetArchived records the time and revision of the archive's copy of a sandbox or snapshot. A
// sandbox must still be under the fence that it was copied under.
func (p Capturer) SetArchived(ctx context.Context, id string, fence int64, copied sandbox.Archive) error {
	return p.withRecord(ctx, id, func() error {
		return p.m.amendSnapshot(ctx, "archived", id, func(snap *sandbox.Snapshot) { snap.Archive.At = copied.At })
	}, func(ctx context.Context, c *controller) error {
		sb := c.current()
		if sb.Owner.Fence != fence {
			return sandbox.ErrMoved
		}
		copied.Evicted = sb.Archive.Evicted
		sb.Archive, sb.Saved.DiskBytes = copied, p.m.files.DiskBytes(sb.Saved)
		return c.commit(ctx, "archived", sb, store.Commit{})
	})
}

// Evict removes the saved files of a sandbox or snapshot, if they are still those given. A
// sandbox's /scratch stays, since the archive does not have it.
func (p Capturer) Evict(ctx context.Context, id string, saved sandbox.Saved, revision int64) (evicted bool, err error) {
	removeAfter := func(commitErr error) error {
		evicted = commitErr == nil
		if evicted {
			p.m.files.Discard(ctx, store.Files(saved))
		}
		return commitErr
	}
	err = p.withRecord(ctx, id, func() error {
		return removeAfter(p.m.amendSnapshot(ctx, "evict", id, func(snap *sandbox.Snapshot) {
			snap.Archive.Evicted, snap.Saved.DiskBytes = true, cmp.Or(snap.Saved.DiskBytes, p.m.files.DiskBytes(snap.Saved))
		}))
	}, func(ctx context.Context, c *controller) error {
		sb := c.current()
		if sb.State.Live() || sb.Saved != saved || sb.Revision != revision {
			return nil
		}
		sb.Archive.Evicted = true
		return removeAfter(c.commit(ctx, "evict", sb, store.Commit{}))
	})
	if sandbox.KindOf(err) == sandbox.NotFound {
		return false, nil
	}
	return evicted, err
}

// withRecord locks the snapshot or takes the turn of the sandbox that has an id, and calls the function for its kind.
func (p Capturer) withRecord(ctx context.Context, id string, onSnapshot func() error, onSandbox func(context.Context, *controller) error) error {
	unlock := p.m.lockSnapshot(id)
	defer unlock()
	if _, found, err := p.m.store.Snapshot(ctx, "", id); err != nil {
		return err
	} else if found {
		return onSnapshot()
	}
	unlock()
	return p.do(ctx, id, onSandbox)
}
