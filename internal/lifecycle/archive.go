package lifecycle

import (
	"context"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Archiver brings evicted files back from the archive, under the names that the record has.
type Archiver interface {
	FetchSandbox(ctx context.Context, sb sandbox.Sandbox) error
	FetchSnapshot(ctx context.Context, snap sandbox.Snapshot) error
}

var errNoArchive = sandbox.Errorf(sandbox.Unavailable, "its files are only in the archive: start the server with the same --archive")

// ensureLocal fetches the sandbox's files if they were evicted.
func (o *owner) ensureLocal(ctx context.Context) error {
	sb := o.current()
	if !sb.Archive.Evicted {
		return nil
	}
	if o.m.Archive == nil {
		return errNoArchive
	}
	if err := o.m.Archive.FetchSandbox(ctx, sb); err != nil {
		return err
	}
	sb.Archive.Evicted = false
	return o.commit(ctx, "fetch", sb, store.Commit{})
}

// ensureSnapshotLocal needs the snapshot's lock.
func (m *Manager) ensureSnapshotLocal(ctx context.Context, snap sandbox.Snapshot) error {
	if !snap.Archive.Evicted {
		return nil
	}
	if m.Archive == nil {
		return errNoArchive
	}
	if err := m.Archive.FetchSnapshot(ctx, snap); err != nil {
		return err
	}
	snap.Archive.Evicted = false
	return m.apply(ctx, "fetch", store.Commit{Snapshot: &snap})
}

func (m *Manager) beforeRun(context.Context, sandbox.Sandbox) {}

func (m *Manager) afterDelete(context.Context, string) {}
