package archive

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// noticeTimeout is the longest that an outage of the archive delays a wake or a delete.
const noticeTimeout = 5 * time.Second

func runKey(id string) string { return runFolder + "/" + id }

// WillRun tells the archive that a sandbox is about to run on from a revision. A new machine will
// then not restore that revision's memory, from which steps would be taken a second time. An outage
// does not stop the wake, but a takeover does, since the sandbox is then another server's.
func (a *Archive) WillRun(ctx context.Context, id string, revision int64) error {
	if err := a.takeover.Load(); err != nil {
		return *err
	}
	if state, _, err := a.Store.ArchiveState(ctx, id); err == nil {
		if a.noteWake(state); !state.Asleep {
			return nil
		}
	}
	run := store.UnsentRun{ID: id, Revision: revision}
	limited, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	err := a.sendRun(limited, run)
	if err == nil || sandbox.KindOf(err) == sandbox.Conflict {
		return err
	}
	a.Log.Warn("the archive was not told of a wake; this will be tried again", "sandbox", id, "error", err)
	return a.Store.AddUnsentRun(ctx, run)
}

func (a *Archive) sendRun(ctx context.Context, run store.UnsentRun) error {
	unlock, err := a.locks.lock(ctx, runKey(run.ID))
	if err != nil {
		return err
	}
	defer unlock()
	if err := fault.Point("archive.ran"); err != nil {
		return err
	}
	return a.put(ctx, runKey(run.ID), &runMarker{header{format}, run.Revision}, nil)
}

// resendRun may come after a later run was sent, which it must not undo.
func (a *Archive) resendRun(ctx context.Context, run store.UnsentRun) error {
	unlock, err := a.locks.lock(ctx, runKey(run.ID))
	if err != nil {
		return err
	}
	defer unlock()
	var sent runMarker
	err = a.get(ctx, runKey(run.ID), &sent)
	if errors.Is(err, fs.ErrNotExist) || sandbox.KindOf(err) == sandbox.Damaged || (err == nil && sent.Revision < run.Revision) {
		err = a.put(ctx, runKey(run.ID), &runMarker{header{format}, run.Revision}, nil)
	}
	if err != nil {
		return err
	}
	return a.Store.DeleteUnsentRun(ctx, run)
}

// Deleted removes the manifest of a sandbox, snapshot or volume whose record is gone.
func (a *Archive) Deleted(ctx context.Context, id string) {
	a.mu.Lock()
	delete(a.wokeAt, id)
	delete(a.failures, copyJob(id))
	delete(a.failures, volumeJob(id))
	delete(a.failures, "recover "+volumeKey(id))
	a.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	if err := a.forget(ctx, id); err != nil {
		a.Log.Warn("the archive was not told of a delete; this will be tried again", "id", id, "error", err)
	}
}

func (a *Archive) forget(ctx context.Context, id string) error {
	kind, err := a.Store.ArchiveEntryKind(ctx, id)
	if kind == "" {
		return err
	}
	key := manifestKey(kind, id, "")
	unlock, err := a.locks.lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	if err := errors.Join(fault.Point("archive.forget"), a.checkOwner(ctx)); err != nil {
		return err
	}
	// The run marker is left for collection: it must never go before its manifest.
	if err := errors.Join(a.bucket.Delete(ctx, key), a.deleteCopies(ctx, id, "")); err != nil {
		return err
	}
	return a.Store.DeleteArchiveEntry(ctx, id)
}

// sendNotices sends the small changes that an outage or a crash held back, and those to keys.
func (a *Archive) sendNotices(ctx context.Context) error {
	runs, runsErr := a.Store.UnsentRuns(ctx)
	deleted, deletedErr := a.Store.DeletedArchiveEntries(ctx)
	if err := errors.Join(runsErr, deletedErr); err != nil {
		return err
	}
	for _, run := range runs {
		if err := a.resendRun(ctx, run); err != nil {
			return err
		}
	}
	for _, id := range deleted {
		if err := a.forget(ctx, id); err != nil {
			return err
		}
	}
	return a.copySettings(ctx)
}
