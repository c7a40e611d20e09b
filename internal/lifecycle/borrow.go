package lifecycle

import (
	"context"
	"sync"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// borrowLife is how long the copy of another worker's snapshot is kept after its last use.
	borrowLife   = 30 * time.Minute
	borrowGap    = 10 * time.Second
	copyPatience = 10 * time.Minute
)

// loans holds a *loan for each snapshot of another worker that this one has a copy of. The snapshot's
// lock guards it. Its files are leftovers, so that the next start removes them.
type loans struct{ sync.Map }

type loan struct {
	saved  sandbox.Saved
	usedAt time.Time
}

// borrow returns the names under which this worker has another's snapshot. It needs the snapshot's lock.
func (m *Manager) borrow(ctx context.Context, snap sandbox.Snapshot) (sandbox.Saved, error) {
	if l, ok := m.loanOf(snap.ID); ok {
		l.usedAt = time.Now()
		return l.saved, nil
	}
	if err := m.awaitCopy(ctx, snap); err != nil {
		return sandbox.Saved{}, err
	}
	saved := snap.Saved
	if saved.Disk = newDiskName(); saved.Memory != "" {
		saved.Memory = newMemoryName()
	}
	if err := m.expect(ctx, store.Files(saved)); err != nil {
		return saved, err
	}
	lostMemory, err := m.Archive.Fetch(ctx, snap.ID, saved)
	if err != nil {
		m.discard(ctx, store.Files(saved))
		return saved, err
	} else if lostMemory != nil { // Each sandbox made from it reports the loss.
		m.log.Error("cannot fetch a snapshot's memory", "snapshot", snap.ID, "error", lostMemory)
	}
	m.loans.Store(snap.ID, &loan{saved, time.Now()})
	return saved, nil
}

func (m *Manager) loanOf(id string) (*loan, bool) {
	value, _ := m.loans.Load(id)
	l, ok := value.(*loan)
	return l, ok
}

// awaitCopy gives the worker that has just taken a snapshot the time to archive it.
func (m *Manager) awaitCopy(ctx context.Context, snap sandbox.Snapshot) error {
	for began := time.Now(); snap.Archive.At.IsZero(); {
		holder, err := m.Cluster.Find(ctx, snap.Owner.Worker)
		if err != nil {
			return err
		}
		if !holder.Live() || time.Since(began) > copyPatience || !wait.For(ctx, movePoll) {
			return sandbox.Errorf(sandbox.Unavailable, "snapshot %s is only on worker %s, which has not archived it: try again when it has", snap.ID, snap.Owner.Name)
		}
		if snap, err = m.GetSnapshot(sandbox.AsSystem(ctx), snap.ID); err != nil {
			return err
		}
	}
	return nil
}

// returnLoans removes the copies that are not in use, and all of them when the disk is short.
func (m *Manager) returnLoans(ctx context.Context) {
	m.loans.Range(func(key, _ any) bool {
		id, _ := key.(string)
		defer m.lockSnapshot(id)()
		l, ok := m.loanOf(id)
		_, exists, err := m.store.Snapshot(ctx, "", id)
		if ok && err == nil && (!exists || time.Since(l.usedAt) > borrowLife || m.checkRoomToCreate() != nil) {
			m.loans.Delete(id)
			m.discard(ctx, store.Files(l.saved))
		}
		return ctx.Err() == nil
	})
}
