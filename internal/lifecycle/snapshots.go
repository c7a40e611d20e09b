package lifecycle

import (
	"context"
	"log/slog"
	"sync"

	"torpor/internal/base/fault"
	"torpor/internal/base/keyed"
	"torpor/internal/host/statefiles"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Snapshots finds, opens and deletes the snapshots that have been taken. It needs no sandbox's turn.
type Snapshots struct {
	store   *store.Store
	files   *statefiles.Store
	fleet   Fleet
	archive Archive
	log     *slog.Logger

	locks keyed.Locks[string]
	// cache holds, by id, a *cachedSnapshot for each snapshot of another host that this one has a copy of.
	cache sync.Map
}

// GetSnapshot finds a snapshot by id or name, also in the forms that E2B's clients get.
// Only the system sees those of templates.
func (s *Snapshots) GetSnapshot(ctx context.Context, ref string) (sandbox.Snapshot, error) {
	actor := sandbox.ActorOf(ctx)
	snap, found, err := s.store.Snapshot(ctx, actor.Team, sandbox.BareSnapshotRef(actor.Team, ref))
	if err == nil && (!found || !actor.Sees(snap.Team) || (snap.Reason == sandbox.ReasonTemplate && !actor.System)) {
		return sandbox.Snapshot{}, sandbox.SnapshotNotFound(ref)
	}
	return snap, err
}

// DeleteSnapshot removes a snapshot. Sandboxes made from it are not affected.
func (s *Snapshots) DeleteSnapshot(ctx context.Context, ref string) error {
	snap, err := s.GetSnapshot(ctx, ref)
	if err != nil {
		return err
	}
	defer s.lockSnapshot(snap.ID)()
	commit, files := store.Commit{DeleteSnapshot: snap.ID}, store.Files(snap.Saved)
	if ownedHere(s.fleet, snap.Owner) {
		commit.Leftovers = files
	} else if snap.Owner.Worker != "" {
		commit.Moved = &store.MovedFiles{Worker: snap.Owner.Worker, ID: snap.ID, Files: files}
	}
	if err := apply(ctx, s.store, "delete-snapshot", commit); err != nil {
		return err
	}
	s.files.Discard(ctx, commit.Leftovers)
	s.archive.Deleted(context.WithoutCancel(ctx), snap.ID)
	return nil
}

// lockSnapshot guards a snapshot's record and files. Read the record after taking it.
func (s *Snapshots) lockSnapshot(id string) (unlock func()) {
	unlock, _ = s.locks.Lock(context.Background(), id) // Only a context that ends can make it fail.
	return unlock
}

// sourceOf returns a snapshot as something to copy from.
func sourceOf(snap sandbox.Snapshot, resumeCause string) source {
	return source{
		snapshotID: snap.ID, saved: snap.Saved, diskBytes: snap.Resources.DiskBytes, binaries: snap.Build,
		resumeCause: resumeCause, savedAt: snap.CreatedAt,
	}
}

// copySource gives a source's files new names. It first fetches a snapshot that this host lacks.
func (s *Snapshots) copySource(ctx context.Context, from source, to sandbox.Saved) error {
	if from.snapshotID == "" {
		return s.files.Copy(from.saved, to)
	}
	defer s.lockSnapshot(from.snapshotID)()
	snap, found, err := s.store.Snapshot(ctx, "", from.snapshotID)
	local := snap.Saved
	switch {
	case err != nil:
	case !found:
		err = sandbox.SnapshotNotFound(from.snapshotID)
	case !ownedHere(s.fleet, snap.Owner):
		local, err = s.cached(ctx, snap)
	case snap.Archive.Evicted:
		if err = s.fetch(ctx, snap.ID, local); err == nil {
			err = s.amendSnapshot(ctx, "fetch", snap.ID, func(snap *sandbox.Snapshot) { snap.Archive.Evicted = false })
		}
	}
	if err != nil {
		return err
	}
	return s.files.Copy(local, to)
}

func (s *Snapshots) fetch(ctx context.Context, id string, saved sandbox.Saved) error {
	lostMemory, err := s.archive.Fetch(ctx, id, saved)
	if err == nil && lostMemory != nil {
		// The record goes on naming the image, so that each sandbox made from it reports the loss.
		s.log.Error("cannot fetch a snapshot's memory", "snapshot", id, "error", lostMemory)
	}
	return err
}

// amendSnapshot changes the record of a snapshot that exists.
func (s *Snapshots) amendSnapshot(ctx context.Context, step, id string, change func(*sandbox.Snapshot)) error {
	return fault.Commit(step, func() error {
		found, err := s.store.AmendSnapshot(context.WithoutCancel(ctx), id, change)
		if err == nil && !found {
			return sandbox.SnapshotNotFound(id)
		}
		return err
	})
}
