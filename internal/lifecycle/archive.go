package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/host/capacity"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Archiver keeps copies of sandboxes and snapshots off the host. It is called with a sandbox's turn
// or a snapshot's lock held.
type Archiver interface {
	// Fetch brings evicted files back, under the names in saved. If only the memory image is
	// damaged, it fetches the disk and returns the damage as lostMemory.
	Fetch(ctx context.Context, id string, saved sandbox.Saved) (lostMemory, err error)
	// ReserveRoom is capacity.Disk.Reserve, but evicts others for as long as the bytes do not fit.
	ReserveRoom(ctx context.Context, level capacity.Level, bytes int64) (release func(), err error)
	// WillRun comes before a hibernated sandbox runs on from a revision, and may forbid that.
	WillRun(ctx context.Context, id string, revision int64) error
	// Deleted comes after the record of a sandbox or snapshot is removed.
	Deleted(ctx context.Context, id string)
	// Copied returns the record that the archive's copy of a sandbox was made with.
	Copied(ctx context.Context, id string) (sandbox.Sandbox, error)
	// Publish copies a sandbox now. It alone is called with no turn held.
	Publish(ctx context.Context, id string) error
}

var errNoArchive = sandbox.Errorf(sandbox.Unavailable, "its files are only in the archive: start the server with the same --archive")

// ensureLocal fetches the sandbox's files if they were evicted.
func (o *owner) ensureLocal(ctx context.Context) error {
	start, sb := time.Now(), o.current()
	if !sb.Archive.Evicted {
		return nil
	}
	if o.m.Archive == nil {
		return errNoArchive
	} else if sb.Archive.NeverCopied() {
		return sandbox.Errorf(sandbox.Damaged, "its worker was lost before it had copied it: if that worker returns, `torpor snapshot ls` will have its files")
	}
	if err := o.m.keepInPool(ctx, sb); err != nil {
		return err
	}
	lostMemory, err := o.m.Archive.Fetch(ctx, sb.ID, sb.Saved)
	if err != nil {
		return err
	}
	sb.Archive.Evicted, sb.Archive.Files = false, sb.FilesID()
	commit := events(withDetail(newEvent(ctx, sandbox.EventArchive, sb, sb, sandbox.CauseRequest, start), "fetched its files"))
	if lostMemory != nil {
		sb.Saved, sb.MemoryLostAt = sandbox.Saved{Disk: sb.Saved.Disk}, time.Now()
		commit.Events = append(commit.Events, withDetail(newEvent(ctx, sandbox.EventMemoryLost, sb, sb, sandbox.CauseCrash, start), o.m.explain(o.id, lostMemory)))
	}
	return o.commit(ctx, "fetch", sb, commit)
}

// ensureSnapshotLocal needs the snapshot's lock.
func (m *Manager) ensureSnapshotLocal(ctx context.Context, snap sandbox.Snapshot) error {
	if !snap.Archive.Evicted {
		return nil
	}
	if m.Archive == nil {
		return errNoArchive
	}
	lostMemory, err := m.Archive.Fetch(ctx, snap.ID, snap.Saved)
	if err != nil {
		return err
	}
	if lostMemory != nil {
		// The record goes on naming the image, so that each sandbox made from it reports the loss.
		m.log.Error("cannot fetch a snapshot's memory", "snapshot", snap.ID, "error", lostMemory)
	}
	return m.amendSnapshot(ctx, "fetch", snap.ID, func(snap *sandbox.Snapshot) { snap.Archive.Evicted = false })
}

func (m *Manager) beforeRun(ctx context.Context, sb sandbox.Sandbox) error {
	if m.Archive == nil {
		return nil
	}
	return m.Archive.WillRun(ctx, sb.ID, sb.Revision)
}

func (m *Manager) afterDelete(ctx context.Context, id string) {
	if m.Archive != nil {
		m.Archive.Deleted(context.WithoutCancel(ctx), id)
	}
}

// doEvenAtShutdown lets the last hibernations be copied. It claims no sandbox of another worker.
func (m *Manager) doEvenAtShutdown(ctx context.Context, id string, step func(context.Context, *owner) error) error {
	_, err := m.do(context.WithValue(sandbox.AsSystem(ctx), shutdownKey{}, true), id, func(ctx context.Context, o *owner) error {
		m.space.archiving.Store(o, true)
		defer m.space.archiving.Delete(o)
		return step(ctx, o)
	})
	return err
}

// Busy reports whether a sandbox's turn is taken, other than by the archive.
func (m *Manager) Busy(id string) bool {
	o := m.hold(id)
	defer o.release()
	_, archiving := m.space.archiving.Load(o)
	return len(o.turn) > 0 && !archiving
}

// Capture calls open while a sandbox cannot change, with the path of a passing copy of its disk.
// For a sandbox that has a guest, version names the state of its files if that can be told, and
// diskPath is empty if that is the known one. It is passed over unless wantedAwake accepts it.
func (m *Manager) Capture(ctx context.Context, id, known string, wantedAwake func(sandbox.Sandbox) bool, open func(sb sandbox.Sandbox, diskPath, version string) error) error {
	copied := sandbox.Saved{Disk: newDiskName()}
	expected := false
	err := m.doEvenAtShutdown(ctx, id, func(ctx context.Context, o *owner) error {
		sb, guest := o.current(), o.liveGuest()
		if guest != nil && !wantedAwake(sb) {
			return nil
		}
		if known != "" && guest != nil && filesVersion(guest) == known {
			return open(sb, "", known)
		}
		if err := m.expect(ctx, store.Files(copied)); err != nil {
			return err
		}
		expected = true
		var version string
		var err error
		if guest == nil {
			err = m.host.Disks.Clone(sb.Saved.Disk, copied.Disk)
		} else if err = copyLiveDisk(guest, copied.Disk); sb.State == sandbox.Paused {
			// Copying itself writes a little, and only a frozen guest is sure to have added nothing.
			version = filesVersion(guest)
		}
		if err := errors.Join(err, fault.Point("archive.captured")); err != nil {
			return err
		}
		return open(sb, m.host.Disks.Path(copied.Disk), version)
	})
	if expected {
		m.discard(ctx, store.Files(copied))
	}
	return err
}

// filesVersion changes whenever a guest's disk does. It is empty if that cannot be told.
func filesVersion(guest *Guest) string {
	root := guest.machine.Root()
	if root.Sync() != nil {
		return ""
	}
	written, err := root.Written()
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%s/%d", guest.machine.Placement().Instance, written)
}

// SetArchived records the time and revision of the archive's copy of a sandbox or snapshot. A
// sandbox must still be under the fence that it was copied under.
func (m *Manager) SetArchived(ctx context.Context, id string, fence int64, copied sandbox.Archive) error {
	return m.withRecord(ctx, id, func() error {
		return m.amendSnapshot(ctx, "archived", id, func(snap *sandbox.Snapshot) { snap.Archive.At = copied.At })
	}, func(ctx context.Context, o *owner) error {
		sb := o.current()
		if sb.Owner.Fence != fence {
			return sandbox.ErrMoved
		}
		copied.Evicted = sb.Archive.Evicted
		sb.Archive, sb.Saved.DiskBytes = copied, m.diskBytes(sb.Saved)
		return o.commit(ctx, "archived", sb, store.Commit{})
	})
}

// Evict removes the saved files of a sandbox or snapshot, if they are still those given. A
// sandbox's /scratch stays, since the archive does not have it.
func (m *Manager) Evict(ctx context.Context, id string, saved sandbox.Saved, revision int64) (evicted bool, err error) {
	removeAfter := func(commitErr error) error {
		if evicted = commitErr == nil; evicted {
			m.discard(ctx, store.Files(saved))
		}
		return commitErr
	}
	err = m.withRecord(ctx, id, func() error {
		return removeAfter(m.amendSnapshot(ctx, "evict", id, func(snap *sandbox.Snapshot) {
			snap.Archive.Evicted, snap.Saved.DiskBytes = true, cmp.Or(snap.Saved.DiskBytes, m.diskBytes(snap.Saved))
		}))
	}, func(ctx context.Context, o *owner) error {
		sb := o.current()
		if sb.State.Live() || sb.Saved != saved || sb.Revision != revision {
			return nil
		}
		sb.Archive.Evicted = true
		return removeAfter(o.commit(ctx, "evict", sb, store.Commit{}))
	})
	if sandbox.KindOf(err) == sandbox.NotFound {
		return false, nil
	}
	return evicted, err
}

// withRecord holds the snapshot or the sandbox that has an id, and calls the function for its kind.
func (m *Manager) withRecord(ctx context.Context, id string, onSnapshot func() error, onSandbox func(context.Context, *owner) error) error {
	unlock := m.lockSnapshot(id)
	defer unlock()
	if _, found, err := m.store.Snapshot(ctx, "", id); err != nil {
		return err
	} else if found {
		return onSnapshot()
	}
	unlock()
	return m.doEvenAtShutdown(ctx, id, onSandbox)
}
