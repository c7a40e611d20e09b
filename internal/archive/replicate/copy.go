package replicate

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"torpor/internal/archive"
	"torpor/internal/archive/chunk"
	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// source is one instant of a sandbox or snapshot. Its files stay readable whatever becomes of it.
type source struct {
	archive.Record
	at    time.Time
	files string // the value for ArchiveEntry.Files
	// disk is nil when the archive already has these files.
	disk   *os.File
	memory map[string]*os.File
}

func (s *source) close() {
	for _, file := range s.memory {
		file.Close()
	}
	s.disk.Close()
}

// wantedAwake says whether to copy a sandbox that has a guest. It is asked at the moment of the
// capture, because one that was chosen as a sleeper may have woken by then.
type wantedAwake = func(sandbox.Sandbox) bool

// copy brings the archive up to date with one sandbox or snapshot. The caller holds its id's lock.
func (r *Replicator) copy(ctx context.Context, id string, wanted wantedAwake) error {
	state, found, err := r.Store.ArchiveState(ctx, id)
	if !found {
		return err
	}
	rec, err := archive.ParseRecord(state)
	if err != nil || rec.Facts().Owner.Worker != r.Store.Worker() {
		return err
	}
	err = r.copyState(ctx, state, rec, wanted)
	if errors.Is(err, sandbox.ErrMoved) {
		return nil // The sandbox's new owner copies it.
	} else if err == nil || ctx.Err() != nil {
		return err
	}
	if _, found, lookErr := r.Store.ArchiveState(ctx, id); !found && lookErr == nil {
		return nil // The record was deleted meanwhile.
	}
	if !r.vault.Jobs.IsFailing(archive.CopyJob(id)) {
		told := sandbox.Explain(r.Log.With("id", id), "a copy to the archive failed", err)
		r.vault.Report(ctx, rec, sandbox.Event{Error: told.Message, Detail: "not copied; this will be tried again"})
	}
	return err
}

func (r *Replicator) copyState(ctx context.Context, state store.ArchiveState, rec archive.Record, wanted wantedAwake) error {
	f, entry := rec.Facts(), state.ArchiveEntry
	sameFiles := !f.Live && (entry.Files == f.FilesID() || f.Archive.Evicted)
	if sameFiles && (entry.Digest == archive.DigestOf(rec.Portable()) || f.Archive.NeverCopied()) {
		entry.Seen = state.Record
		return r.Store.PutArchiveEntry(ctx, entry)
	}

	started := time.Now().UTC()
	previous, err := r.vault.GetManifest(ctx, f.ManifestKey())
	if unusable := errors.Is(err, fs.ErrNotExist) || sandbox.KindOf(err) == sandbox.Damaged; unusable && !f.Archive.Evicted {
		previous, sameFiles, entry.Files = &archive.Manifest{}, false, ""
	} else if err != nil {
		return archive.DamagedIfMissing(f.ManifestKey(), err)
	}

	// The server may die just after the manifest has changed. So the entry first forgets what the archive
	// has, and is set to Asleep, which makes every wake store a run marker.
	intent := store.ArchiveEntry{ID: f.ID, Kind: f.Kind, Asleep: true}
	if err := r.Store.PutArchiveEntry(ctx, intent); err != nil {
		return err
	}
	from := &source{Record: rec, at: previous.At, files: f.FilesID()}
	defer from.close()
	if !sameFiles {
		if captured, err := r.capture(ctx, from, entry.Files, wanted); !captured || err != nil {
			return err
		}
	}

	upload := r.vault.Chunks.BeginUpload(previous.Files()...)
	defer upload.Close()
	next, err := r.upload(ctx, upload, from, previous)
	if err != nil {
		return err
	}
	if err := r.commit(ctx, upload, next, f, from.files); err != nil {
		return err
	}
	if from.disk != nil {
		detail := "files"
		if len(next.Memory) > 0 {
			detail = "files and memory"
		}
		detail = "copied " + detail + "; sent " + units.FormatSize(upload.Sent())
		r.vault.Report(ctx, rec, sandbox.Event{Duration: time.Since(started), Detail: detail})
	}
	select {
	case r.copied <- struct{}{}:
	default:
	}
	return nil
}

// capture opens the files that from's record has now, unless they are the known ones.
func (r *Replicator) capture(ctx context.Context, from *source, known string, wanted wantedAwake) (captured bool, err error) {
	if err := fault.Point("archive.capture"); err != nil {
		return false, err
	}
	if snap := from.Snapshot; snap != nil {
		// A snapshot's files never change. If it is deleted while they are opened, commit notices.
		return true, r.open(from, r.Disks.Path(snap.Saved.Disk))
	}
	err = r.host.Capture(ctx, from.Sandbox.ID, known, wanted, func(sb sandbox.Sandbox, diskPath, version string) error {
		from.Sandbox, captured = &sb, true
		from.files = version
		if !sb.State.Live() {
			from.files = from.Facts().FilesID()
		}
		return r.open(from, diskPath)
	})
	return captured, err
}

func (r *Replicator) open(from *source, diskPath string) (err error) {
	from.at = time.Now().UTC()
	if diskPath == "" {
		return nil
	}
	if from.disk, err = os.Open(diskPath); err != nil {
		return err
	}
	name := from.Facts().Saved.Memory
	if name == "" {
		return nil
	}
	entries, err := os.ReadDir(r.Data.Memory(name))
	if errors.Is(err, fs.ErrNotExist) || (err == nil && len(entries) == 0) {
		// The memory image is lost, which the next wake will report. The disk must still be archived.
		from.Record = from.Portable()
		from.DropMemory()
		return nil
	}
	from.memory = map[string]*os.File{}
	for _, entry := range entries {
		if from.memory[entry.Name()], err = os.Open(filepath.Join(r.Data.Memory(name), entry.Name())); err != nil {
			break
		}
	}
	return err
}

func (r *Replicator) upload(ctx context.Context, upload *chunk.Upload, from *source,
	previous *archive.Manifest) (*archive.Manifest, error) {
	next := &archive.Manifest{Header: archive.Header{Format: archive.Format}, Record: from.Portable(), At: from.at, Disk: previous.Disk}
	if from.disk == nil {
		if from.Facts().Saved.Memory != "" {
			next.Memory = previous.Memory
		}
		if len(next.Memory) == 0 {
			next.DropMemory()
		}
		return next, nil
	}
	err := r.vault.PutTrees(ctx, upload, from.Facts().Trees())
	if err != nil {
		return nil, err
	}
	if next.Disk, err = upload.PutFile(ctx, from.disk); err != nil {
		return nil, err
	}
	next.Memory = map[string]chunk.File{}
	for name, file := range from.memory {
		if next.Memory[name], err = upload.PutPages(ctx, file); err != nil {
			return nil, err
		}
	}
	return next, nil
}

// commit stores the manifest, and then names it in the record. On one machine a copy counts from the
// first step. In a cluster it counts from the second, which only the sandbox's owner can take. was is
// the record from before the copy.
func (r *Replicator) commit(ctx context.Context, upload *chunk.Upload, m *archive.Manifest, was archive.Facts, files string) error {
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
		copied.Files = files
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
		ID: f.ID, Kind: f.Kind, Digest: archive.DigestOf(m.Record), Files: files, Asleep: !f.Live,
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
