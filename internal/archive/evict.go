package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"torpor/internal/fault"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// isShort reports whether the free space is less than needed or, for zero, than the operator wants.
func (a *Archive) isShort(needed int64) (bool, error) {
	space, err := a.Disks.Space()
	// Eviction must begin well before creates are refused.
	threshold := cmp.Or(needed, a.EvictBelow, max(min(space.Total/10, maxDefaultEvictBelow), 2*a.Host.DiskReserve()))
	return err == nil && space.Free < threshold, err
}

// evictable reports whether the archive has just the files that are here.
func evictable(state store.ArchiveState) (record, bool) {
	r, err := parseRecord(state)
	if err != nil {
		return r, false
	}
	f := r.facts()
	// Every create from a template starts from its snapshot, so that stays.
	isTemplate := r.Snapshot != nil && r.Snapshot.Reason == sandbox.ReasonTemplate
	return r, !f.live && !f.archive.Evicted && !isTemplate && state.Files == f.files()
}

// evictUntil evicts what was used longest ago, for as long as space is short.
func (a *Archive) evictUntil(ctx context.Context, needed int64) error {
	if short, err := a.isShort(needed); !short {
		return err
	}
	states, err := a.Store.ArchiveStates(ctx)
	if err != nil {
		return err
	}
	var candidates []facts
	for _, state := range states {
		if r, ok := evictable(state); ok {
			candidates = append(candidates, r.facts())
		}
	}
	slices.SortFunc(candidates, func(x, y facts) int { return x.usedAt.Compare(y.usedAt) })
	for _, candidate := range candidates {
		if err := a.evict(ctx, candidate.id); err != nil {
			return fmt.Errorf("evict %s: %w", candidate.id, err)
		}
		if short, err := a.isShort(needed); !short {
			return err
		}
	}
	return nil
}

func (a *Archive) evict(ctx context.Context, id string) error {
	unlock, err := a.locks.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	state, found, err := a.Store.ArchiveState(ctx, id)
	r, ok := evictable(state)
	if !found || !ok {
		return err
	}
	f := r.facts()
	if err := a.verify(ctx, f); sandbox.KindOf(err) == sandbox.Damaged {
		told := sandbox.Report(a.Log.With("id", id), "a copy in the archive is damaged, and will be made again", err)
		a.report(ctx, r, sandbox.Event{Cause: sandbox.CausePressure, Error: told.Message, Detail: "not evicted; it will be copied again"})
		return a.Store.PutArchiveEntry(ctx, store.ArchiveEntry{ID: id, Kind: f.kind, Asleep: true})
	} else if err != nil {
		return err
	}
	if err := errors.Join(a.checkOwner(ctx), fault.Point("evict.verified")); err != nil {
		return err
	}
	before, _ := a.Disks.Space()
	diskBytes, _ := a.Disks.Allocated(f.saved.Disk)
	if evicted, err := a.Host.Evict(ctx, id, f.saved, f.revision); !evicted {
		return err
	}
	a.report(ctx, r, sandbox.Event{Cause: sandbox.CausePressure, Detail: "evicted: its files are now only in the archive"})
	err = a.Disks.Reclaim()
	a.awaitFree(ctx, before.Free+diskBytes/2)
	return err
}

// awaitFree gives XFS, which frees a deleted file's blocks in the background, the time to do so. The
// space never comes if they were shared, so the wait is short.
func (a *Archive) awaitFree(ctx context.Context, wanted int64) {
	for deadline := time.Now().Add(2 * time.Second); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if space, err := a.Disks.Space(); err != nil || space.Free >= wanted {
			return
		}
	}
}

// verify reads the whole copy back, since it is about to be the only one.
func (a *Archive) verify(ctx context.Context, f facts) error {
	key := f.manifestKey()
	m, err := a.getManifest(ctx, key)
	if err != nil {
		return damagedIfMissing(key, err)
	}
	if m.facts().saved.Disk != f.saved.Disk {
		return damaged(key, errors.New("it holds other files than this server stored"))
	}
	for _, file := range m.files() {
		err = cmp.Or(err, a.chunks.Verify(ctx, file))
	}
	return err
}

// finishEvictions removes what a crash left of an eviction or a fetch.
func (a *Archive) finishEvictions(local []store.ArchiveState) error {
	for _, state := range local {
		r, err := parseRecord(state)
		if err != nil {
			return fmt.Errorf("read record %s: %w", state.ID, err)
		}
		f := r.facts()
		if f.archive.Evicted && (exists(a.Disks.Path(f.saved.Disk)) || (f.saved.Memory != "" && exists(a.Data.Memory(f.saved.Memory)))) {
			if err := a.removeFiles(f.saved); err != nil {
				return err
			}
		}
	}
	return nil
}
