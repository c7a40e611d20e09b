package lifecycle

import (
	"context"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

func snapshotNotFound(ref string) error {
	return sandbox.Errorf(sandbox.NotFound, "no snapshot %.80q: `torpor snapshot ls` lists them", ref)
}

// GetSnapshot finds a snapshot by id or name, also in the forms that E2B's clients get.
// Only the system sees those of templates.
func (m *Manager) GetSnapshot(ctx context.Context, ref string) (sandbox.Snapshot, error) {
	actor := sandbox.ActorOf(ctx)
	snap, found, err := m.store.Snapshot(ctx, actor.Team, sandbox.BareSnapshotRef(actor.Team, ref))
	if err == nil && (!found || !actor.Sees(snap.Team) || (snap.Reason == sandbox.ReasonTemplate && !actor.System)) {
		return sandbox.Snapshot{}, snapshotNotFound(ref)
	}
	return snap, err
}

// ListSnapshots returns one page, and the cursor of the next. The filter may give a sandbox's name.
func (m *Manager) ListSnapshots(ctx context.Context, filter sandbox.SnapshotFilter) ([]sandbox.Snapshot, string, error) {
	if err := scope(ctx, &filter.Team); err != nil {
		return nil, "", err
	}
	if filter.SandboxID != "" {
		if sb, err := m.Get(ctx, filter.SandboxID); err == nil {
			filter.SandboxID = sb.ID
		}
	}
	return m.store.Snapshots(ctx, filter)
}

// DeleteSnapshot removes a snapshot. Sandboxes made from it are not affected.
func (m *Manager) DeleteSnapshot(ctx context.Context, ref string) error {
	snap, err := m.GetSnapshot(ctx, ref)
	if err != nil {
		return err
	}
	defer m.lockSnapshot(snap.ID)()
	commit := store.Commit{DeleteSnapshot: snap.ID}
	if files := store.Files(snap.Saved); m.mine(snap.Owner) {
		commit.Leftovers = files
	} else if snap.Owner.Worker != "" {
		commit.Stray = &store.Stray{Worker: snap.Owner.Worker, ID: snap.ID, Files: files}
	}
	if err := m.apply(ctx, "delete-snapshot", commit); err != nil {
		return err
	}
	m.discard(ctx, commit.Leftovers)
	m.afterDelete(ctx, snap.ID)
	return nil
}

// lockSnapshot guards a snapshot's record and files. Read the record after taking it.
func (m *Manager) lockSnapshot(id string) (unlock func()) { return m.locks.lock("snapshot/" + id) }

func (m *Manager) snapshotSource(snap sandbox.Snapshot, resumeCause string) source {
	hold := func(ctx context.Context) (sandbox.Saved, func(), error) {
		unlock := m.lockSnapshot(snap.ID)
		current, found, err := m.store.Snapshot(ctx, "", snap.ID)
		if err == nil && !found {
			err = snapshotNotFound(snap.ID)
		}
		saved := current.Saved
		if err == nil && m.mine(current.Owner) {
			err = m.ensureSnapshotLocal(ctx, current)
		} else if err == nil {
			saved, err = m.borrow(ctx, current)
		}
		if err != nil {
			unlock()
			return saved, nil, err
		}
		return saved, unlock, nil
	}
	return source{saved: snap.Saved, build: snap.Build, hold: hold, resumeCause: resumeCause, savedAt: snap.CreatedAt}
}

// amendSnapshot is apply for a change to a snapshot that exists.
func (m *Manager) amendSnapshot(ctx context.Context, step, id string, change func(*sandbox.Snapshot)) error {
	return withFaultPoints(step, func() error {
		found, err := m.store.AmendSnapshot(context.WithoutCancel(ctx), id, change)
		if err == nil && !found {
			return snapshotNotFound(id)
		}
		return err
	})
}
