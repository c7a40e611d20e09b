package archive

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// noticeTimeout is the longest that an outage of the archive delays a wake or a delete.
const noticeTimeout = 5 * time.Second

// RunKey is the key of a sandbox's run marker.
func RunKey(id string) string { return RunFolder + "/" + id }

// WillRun tells the archive that a sandbox is about to run on from a revision. A new machine will
// then not restore that revision's memory, from which steps would be taken a second time. An outage
// does not stop the wake, but a takeover does, since the sandbox is then another server's.
func (v *Vault) WillRun(ctx context.Context, id string, revision int64) error {
	if err := v.takeover.Load(); err != nil {
		return *err
	}
	if state, _, err := v.Store.ArchiveState(ctx, id); err == nil {
		v.noteWake(state)
		if !state.Asleep {
			return nil
		}
	}
	run := store.UnsentRun{ID: id, Revision: revision}
	limited, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	err := v.sendRun(limited, run)
	if err == nil || sandbox.KindOf(err) == sandbox.Conflict {
		return err
	}
	v.Log.Warn("the archive was not told of a wake; this will be tried again", "sandbox", id, "error", err)
	return v.Store.AddUnsentRun(ctx, run)
}

// RanOn is WillRun for a sandbox that was paused, and runs already.
func (v *Vault) RanOn(ctx context.Context, id string, revision int64) {
	run := store.UnsentRun{ID: id, Revision: revision}
	limited, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	if err := v.resendRun(limited, run); err != nil {
		v.Log.Warn("the archive was not told of a wake; this will be tried again", "sandbox", id,
			"error", errors.Join(err, v.Store.AddUnsentRun(ctx, run)))
	}
}

func (v *Vault) sendRun(ctx context.Context, run store.UnsentRun) error {
	unlock, err := v.locks.Lock(ctx, RunKey(run.ID))
	if err != nil {
		return err
	}
	defer unlock()
	if err := fault.Point("archive.ran"); err != nil {
		return err
	}
	return v.Put(ctx, RunKey(run.ID), &runMarker{Header{Format}, run.Revision}, nil)
}

// resendRun stores a run marker, unless the marker of a later revision has been stored meanwhile.
func (v *Vault) resendRun(ctx context.Context, run store.UnsentRun) error {
	unlock, err := v.locks.Lock(ctx, RunKey(run.ID))
	if err != nil {
		return err
	}
	defer unlock()
	var sent runMarker
	err = v.Get(ctx, RunKey(run.ID), &sent)
	if errors.Is(err, fs.ErrNotExist) || sandbox.KindOf(err) == sandbox.Damaged || (err == nil && sent.Revision < run.Revision) {
		err = v.Put(ctx, RunKey(run.ID), &runMarker{Header{Format}, run.Revision}, nil)
	}
	if err != nil {
		return err
	}
	return v.Store.DeleteUnsentRun(ctx, run)
}

// Deleted removes the manifest of a sandbox, snapshot or volume whose record is gone.
func (v *Vault) Deleted(ctx context.Context, id string) {
	v.mu.Lock()
	delete(v.wokeAt, id)
	v.mu.Unlock()
	jobs := []string{CopyJob(id), VolumeJob(id), recoverJob(VolumeKey(id))}
	v.Jobs.ForgetIf(func(job string) bool { return slices.Contains(jobs, job) })
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	if err := v.forget(ctx, id); err != nil {
		v.Log.Warn("the archive was not told of a delete; this will be tried again", "id", id, "error", err)
	}
}

func (v *Vault) forget(ctx context.Context, id string) error {
	kind, err := v.Store.ArchiveEntryKind(ctx, id)
	if kind == "" {
		return err
	}
	key := ManifestKey(kind, id, "")
	unlock, err := v.locks.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	if err := errors.Join(fault.Point("archive.forget"), v.CheckWriter(ctx)); err != nil {
		return err
	}
	// The run marker is left for collection: it must never go before its manifest.
	if err := errors.Join(v.Bucket.Delete(ctx, key), v.deleteCopies(ctx, id, "")); err != nil {
		return err
	}
	return v.Store.DeleteArchiveEntry(ctx, id)
}

// ResendNotices sends the wakes and deletes that an outage or a crash kept from the archive.
func (v *Vault) ResendNotices(ctx context.Context) error {
	runs, runsErr := v.Store.UnsentRuns(ctx)
	deleted, deletedErr := v.Store.DeletedArchiveEntries(ctx)
	if err := errors.Join(runsErr, deletedErr); err != nil {
		return err
	}
	for _, run := range runs {
		if err := v.resendRun(ctx, run); err != nil {
			return err
		}
	}
	for _, id := range deleted {
		if err := v.forget(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

// noteWake restarts the interval to a sandbox's next copy, unless it has earlier work that is not copied.
func (v *Vault) noteWake(state store.ArchiveState) {
	if r, err := ParseRecord(state); err == nil && r.Sandbox != nil && r.Sandbox.Movable() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.wokeAt[state.ID] = time.Now()
	}
}

// WokeAt returns when a sandbox last woke with all its work copied, or zero.
func (v *Vault) WokeAt(id string) time.Time {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.wokeAt[id]
}

// ForgetOldWakes drops the wakes that no longer put off a copy.
func (v *Vault) ForgetOldWakes() {
	v.mu.Lock()
	defer v.mu.Unlock()
	maps.DeleteFunc(v.wokeAt, func(_ string, at time.Time) bool { return time.Since(at) > v.Every })
}
