package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"os"

	"torpor/internal/host/capacity"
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

// OpenFunc is given one instant of a sandbox. It must close disk, which is a copy that vanishes then. Any memory
// image that sb names stays until it returns. version is that of a live guest's files, if it can be told.
type OpenFunc = func(sb sandbox.Sandbox, disk *os.File, version string) error

// live returns the guest that a sandbox has on this host, if any, with its record. It takes no turn.
func (p Capturer) live(id string) (sandbox.Sandbox, *Guest) {
	c := p.m.controllers.ref(id)
	defer c.unref()
	sb, _, guest := c.published()
	return sb.Clone(), guest
}

// FilesVersion changes whenever the files of a sandbox's guest do. It is empty if that cannot be told.
func (p Capturer) FilesVersion(id string) string {
	if _, guest := p.live(id); guest != nil {
		return guest.machine.FilesVersion()
	}
	return ""
}

// Capture calls open with a sleeper, or with the files of a live sandbox if evenLive. Those are copied
// without the turn, so that no pause or wake waits for the flush.
func (p Capturer) Capture(ctx context.Context, id string, evenLive bool, open OpenFunc) error {
	openLive := func(sb sandbox.Sandbox, guest *Guest) (opened bool, err error) {
		disk, version, err := guest.machine.OpenDiskClone()
		if err != nil {
			return false, err
		}
		return true, open(sb, disk, version)
	}
	if sb, guest := p.live(id); guest != nil && evenLive {
		if opened, err := openLive(sb, guest); opened {
			return err
		} // Otherwise the guest may have just ended, which the turn will tell.
	}
	return p.do(ctx, id, func(_ context.Context, c *controller) (err error) {
		sb, guest := c.current(), c.liveGuest()
		if guest != nil {
			if evenLive {
				_, err = openLive(sb, guest)
			}
			return err
		}
		disk, err := p.m.files.OpenClone(sb.Saved.Disk)
		if err != nil {
			return err
		}
		return open(sb, disk, "")
	})
}

// CapturePause saves a paused sandbox's memory with its files, and calls open with a record that names
// that image. It does nothing if the sandbox needs no such copy, and gives up as soon as a request arrives.
func (p Capturer) CapturePause(ctx context.Context, id string, open OpenFunc) error {
	files, saved := p.m.files, sandbox.Saved{Memory: statefiles.NewMemoryName()}
	if err := files.RecordPending(ctx, store.Files(saved)); err != nil {
		return err
	}
	defer files.Discard(ctx, store.Files(saved))
	var sb sandbox.Sandbox
	var disk *os.File
	var version string
	var stored <-chan error
	err := p.do(ctx, id, func(ctx context.Context, c *controller) (err error) {
		guest := c.liveGuest()
		if guest == nil || !c.current().NeedsCopyOfPause() || p.m.life.Err() != nil {
			return errYielded
		}
		if disk, saved.MemoryBytes, err = c.savePause(ctx, guest, saved.Memory); err != nil {
			return err
		}
		sb, version = c.withOverhead(), guest.machine.FilesVersion()
		sb.SavedInPause = true
		stored = c.commitYielding(ctx, "archived", unstored{record: sb})
		return nil
	})
	if stored != nil {
		err = <-stored
	}
	if err != nil {
		_ = disk.Close() // It may be nil.
		if errors.Is(err, errYielded) {
			return nil
		}
		return err
	}
	sb = sb.Clone()
	sb.Saved.Memory, sb.Saved.MemoryBytes = saved.Memory, saved.MemoryBytes
	return open(sb, disk, version)
}

// savePause is copyLiveState for a paused guest, but it yields, and evicts nothing to make room. Any
// disk that it returns must be closed, also after an error.
func (c *controller) savePause(ctx context.Context, guest *Guest, memory string) (disk *os.File, bytes int64, err error) {
	work, stop := c.yielding(ctx)
	defer stop()
	defer func() {
		if err != nil && errors.Is(context.Cause(work), errYielded) {
			err = errYielded
		}
	}()
	mach := guest.machine
	leave, err := c.m.opts.Memory.ReserveSave(work)
	if err != nil {
		return nil, 0, err
	}
	defer leave()
	release, err := c.m.opts.Disk.Reserve(work, capacity.ForNewData, mach.ImageBytes())
	if err != nil {
		return nil, 0, err
	}
	defer release()
	defer func() { c.logFailure("restore a memory limit", mach.RestoreLimit(memory)) }()
	bytes, err = mach.Snapshot(ctx, work, sandbox.Saved{Memory: memory}, work.Err, func() error {
		err := work.Err()
		if err == nil {
			disk, _, err = mach.OpenDiskClone()
		}
		c.continueGuest(ctx, guest)
		return errors.Join(err, mach.Freeze(ctx))
	})
	return disk, bytes, err
}

// SetArchived records the time and revision of the archive's copy of a sandbox or snapshot. A
// sandbox must still be under the fence that it was copied under.
func (p Capturer) SetArchived(ctx context.Context, id string, fence int64, copied sandbox.Archive) error {
	var stored <-chan error
	err := p.withRecord(ctx, id, func() error {
		return p.m.amendSnapshot(ctx, "archived", id, func(snap *sandbox.Snapshot) { snap.Archive.At = copied.At })
	}, func(ctx context.Context, c *controller) error {
		sb := c.current()
		if sb.Owner.Fence != fence {
			return sandbox.ErrMoved
		}
		copied.Evicted = sb.Archive.Evicted
		sb.Archive, sb.Saved.DiskBytes = copied, p.m.files.DiskBytes(sb.Saved)
		if sb.State.Live() {
			stored = c.commitYielding(ctx, "archived", unstored{record: sb})
			return nil
		}
		return c.commit(ctx, "archived", sb, store.Commit{})
	})
	if stored != nil {
		return <-stored
	}
	return err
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
