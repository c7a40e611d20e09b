package replicate

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"torpor/internal/archive"
	"torpor/internal/archive/chunk"
	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// copy brings the archive up to date with one sandbox or snapshot. The caller holds its id's lock.
func (r *Replicator) copy(ctx context.Context, id string, extent reach) error {
	err := r.copyOnce(ctx, id, extent)
	if errors.Is(err, store.ErrCollected) {
		err = r.copyOnce(ctx, id, extent)
	}
	if errors.Is(err, sandbox.ErrMoved) {
		return nil // The sandbox's new owner copies it.
	} else if err == nil || ctx.Err() != nil {
		return err
	}
	state, found, lookErr := r.Store.ArchiveState(ctx, id)
	if !found && lookErr == nil {
		return nil // The record was deleted meanwhile.
	}
	r.copiesFail.Store(true)
	if rec, parseErr := archive.ParseRecord(state); parseErr == nil && !r.vault.Jobs.IsFailing(archive.CopyJob(id)) {
		told := sandbox.Explain(r.Log.With("id", id), "a copy to the archive failed", err)
		r.vault.Report(ctx, rec, sandbox.Event{Error: told.Message, Detail: "not copied; this will be tried again"})
	}
	return err
}

func (r *Replicator) copyOnce(ctx context.Context, id string, extent reach) error {
	state, found, err := r.Store.ArchiveState(ctx, id)
	if !found {
		return err
	}
	rec, err := archive.ParseRecord(state)
	if err != nil || rec.Facts().Owner.Worker != r.Store.Worker() {
		return err
	}
	f, entry, now := rec.Facts(), state.ArchiveEntry, time.Now()
	sameRecord := entry.Digest == rec.Digest()
	if !f.Live {
		sameFiles := entry.Files == f.FilesID() || f.Archive.Evicted
		if sameFiles && (sameRecord || f.Archive.NeverCopied()) {
			entry.Seen = state.Record
			return r.Store.PutArchiveEntry(ctx, entry)
		}
		return r.replace(ctx, rec, sameFiles, extent)
	}
	if extent == onlySleepers {
		return nil
	}
	// Most looks at an awake sandbox end here, with no write and no request to the archive.
	needsMemory := extent == pausedMemory && rec.Sandbox.NeedsCopyOfPause()
	if sameRecord && !needsMemory && entry.Files != "" && entry.Files == r.host.FilesVersion(id) {
		r.awake.update(id, func(a *awake) { a.checkedAt = now })
		return nil
	}
	return r.replace(ctx, rec, false, extent)
}

// replace gives a record a new manifest.
func (r *Replicator) replace(ctx context.Context, rec archive.Record, sameFiles bool, extent reach) error {
	f, started := rec.Facts(), time.Now()
	previous, err := r.vault.GetManifest(ctx, f.ManifestKey())
	if unusable := errors.Is(err, fs.ErrNotExist) || sandbox.KindOf(err) == sandbox.Damaged; unusable && !f.Archive.Evicted {
		previous, sameFiles = &archive.Manifest{}, false
	} else if err != nil {
		return archive.DamagedIfMissing(f.ManifestKey(), err)
	}

	// The server may die just after the manifest has changed. So the entry first forgets what the archive
	// has, and is set to Asleep, which makes every wake store a run marker.
	intent := store.ArchiveEntry{ID: f.ID, Kind: f.Kind, Asleep: true}
	if err := r.Store.PutArchiveEntry(ctx, intent); err != nil {
		return err
	}
	from := &source{Record: rec, at: previous.At, digest: rec.Digest(), files: f.FilesID()}
	defer from.close()
	if !sameFiles {
		if err := r.capture(ctx, from, extent); from.disk == nil || err != nil {
			return err
		}
	}

	var spent *spentMemory
	if len(from.memory) > 0 {
		spent = r.awake.swapSpent(f.ID, nil)
		defer spent.release()
	} else if from.live && len(previous.Memory) > 0 {
		if err := r.keepSpentMemory(ctx, f.ID, previous.Memory); err != nil {
			return err
		}
	}
	upload := r.vault.Chunks.BeginUpload(previous.Files()...)
	defer upload.Close()
	next, err := r.upload(ctx, upload, from, previous, spent)
	if err != nil {
		return err
	}
	if err := r.commit(ctx, upload, next, f, from); err != nil {
		return err
	}
	r.copiesFail.Store(false)
	if from.disk != nil {
		r.vault.KeepBaseline(next.Facts().Saved.Disk, next.Disk, from.disk)
		r.reportCopy(ctx, rec, next, upload.Sent(), started)
	}
	select {
	case r.copied <- struct{}{}:
	default:
	}
	return nil
}

// reportCopy leaves out the routine copies of an awake sandbox's files, which would drown its other events.
func (r *Replicator) reportCopy(ctx context.Context, was archive.Record, m *archive.Manifest, sent int64, started time.Time) {
	f := was.Facts()
	if m.Facts().Live && !f.Archive.At.IsZero() && !r.vault.Jobs.IsFailing(archive.CopyJob(f.ID)) {
		return
	}
	what := "files"
	if len(m.Memory) > 0 {
		what = "files and memory"
	}
	r.vault.Report(ctx, was, sandbox.Event{Duration: time.Since(started), Detail: "copied " + what + "; sent " + units.FormatSize(sent)})
}

// commit stores the manifest, and then names it in the record. On one machine a copy counts from the
// first step. In a cluster it counts from the second, which only the sandbox's owner can take. was is
// the record from before the copy.
func (r *Replicator) commit(ctx context.Context, upload *chunk.Upload, m *archive.Manifest, was archive.Facts, from *source) error {
	f := m.Facts()
	// A new machine is no use without the keys of the sandbox's team.
	if err := r.whenLeading(r.copySettings)(ctx); err != nil {
		return err
	}
	if err := errors.Join(r.secureVolumes(ctx, m.Record), fault.Point("archive.manifest")); err != nil {
		return err
	}
	copied := sandbox.Archive{At: m.At, Revision: f.Revision, Manifest: r.vault.Protocol.NextCopyName(was)}
	if !f.Live {
		copied.Files = from.files
	}
	key := archive.ManifestKey(f.Kind, f.ID, copied.Manifest)
	if err := r.vault.PutManifest(ctx, upload, key, m); err != nil {
		return err
	}
	if err := fault.Point("archive.record"); err != nil {
		return err
	}
	if err := r.host.SetArchived(ctx, f.ID, was.Owner.Fence, copied); err != nil {
		return err
	}
	if key != was.ManifestKey() && !was.Archive.At.IsZero() {
		_ = r.vault.Bucket.Delete(ctx, was.ManifestKey()) // If this fails, collection deletes the old manifest.
	}
	return r.Store.PutArchiveEntry(ctx, store.ArchiveEntry{
		ID: f.ID, Kind: f.Kind, Digest: from.digest, Files: from.files, Asleep: !f.Live,
	})
}

// secureVolumes comes before a sleeper's manifest, so that the next host finds what the sleeper wrote.
func (r *Replicator) secureVolumes(ctx context.Context, rec archive.Record) error {
	if rec.Sandbox == nil || rec.Sandbox.State.Live() {
		return nil
	}
	return r.vault.Protocol.SecureVolumes(
		func() error { return r.copyMountedVolumes(ctx, rec.Sandbox.Mounts) },
		func() error { return r.volumes.AwaitUploads(ctx, rec.Sandbox.Mounts) })
}
