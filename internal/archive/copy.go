package archive

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"torpor/internal/archive/chunk"
	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// source is one instant of a sandbox or snapshot. Its files stay readable whatever becomes of it.
type source struct {
	record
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
func (a *Archive) copy(ctx context.Context, id string, wanted wantedAwake) error {
	state, found, err := a.Store.ArchiveState(ctx, id)
	if !found {
		return err
	}
	r, err := parseRecord(state)
	if err != nil || r.facts().owner.Worker != a.Cluster.ID() {
		return err
	}
	err = a.copyState(ctx, state, r, wanted)
	if errors.Is(err, sandbox.ErrMoved) {
		return nil // its new owner copies it
	} else if err == nil || ctx.Err() != nil {
		return err
	}
	if _, found, lookErr := a.Store.ArchiveState(ctx, id); !found && lookErr == nil {
		return nil // it was deleted meanwhile
	}
	if !a.isFailing(copyJob(id)) {
		told := sandbox.Explain(a.Log.With("id", id), "a copy to the archive failed", err)
		a.report(ctx, r, sandbox.Event{Error: told.Message, Detail: "not copied; this will be tried again"})
	}
	return err
}

func (a *Archive) copyState(ctx context.Context, state store.ArchiveState, r record, wanted wantedAwake) error {
	f, entry := r.facts(), state.ArchiveEntry
	sameFiles := !f.live && (entry.Files == f.files() || f.archive.Evicted)
	if sameFiles && (entry.Digest == digestOf(r.portable()) || f.archive.NeverCopied()) {
		entry.Seen = state.Record
		return a.Store.PutArchiveEntry(ctx, entry)
	}

	started := time.Now().UTC()
	previous, err := a.getManifest(ctx, f.manifestKey())
	if unusable := errors.Is(err, fs.ErrNotExist) || sandbox.KindOf(err) == sandbox.Damaged; unusable && !f.archive.Evicted {
		previous, sameFiles, entry.Files = &manifest{}, false, ""
	} else if err != nil {
		return damagedIfMissing(f.manifestKey(), err)
	}

	// From here on the manifest may change without this server living to see it, and from here on
	// a wake must tell the archive.
	intent := store.ArchiveEntry{ID: f.id, Kind: f.kind, Asleep: true}
	if err := a.Store.PutArchiveEntry(ctx, intent); err != nil {
		return err
	}
	from := &source{record: r, at: previous.At, files: f.files()}
	defer from.close()
	if !sameFiles {
		if captured, err := a.capture(ctx, from, entry.Files, wanted); !captured || err != nil {
			return err
		}
	}

	upload := a.chunks.BeginUpload(previous.files()...)
	defer upload.Close()
	next, err := a.upload(ctx, upload, from, previous)
	if err != nil {
		return err
	}
	if err := a.commit(ctx, upload, next, f, from.files); err != nil {
		return err
	}
	if from.disk != nil {
		detail := "files"
		if len(next.Memory) > 0 {
			detail = "files and memory"
		}
		a.report(ctx, r, sandbox.Event{Duration: time.Since(started), Detail: "copied " + detail + "; sent " + units.FormatSize(upload.Sent())})
	}
	select {
	case a.copied <- struct{}{}:
	default:
	}
	return nil
}

// capture opens the files that from's record has now, unless they are the known ones.
func (a *Archive) capture(ctx context.Context, from *source, known string, wanted wantedAwake) (captured bool, err error) {
	if err := fault.Point("archive.capture"); err != nil {
		return false, err
	}
	if snap := from.Snapshot; snap != nil {
		// Its files never change. If it is deleted while they are opened, commit notices.
		return true, a.open(from, a.Disks.Path(snap.Saved.Disk))
	}
	err = a.Host.Capture(ctx, from.Sandbox.ID, known, wanted, func(sb sandbox.Sandbox, diskPath, version string) error {
		from.Sandbox, captured = &sb, true
		if from.files = version; !sb.State.Live() {
			from.files = from.facts().files()
		}
		return a.open(from, diskPath)
	})
	return captured, err
}

func (a *Archive) open(from *source, diskPath string) (err error) {
	if from.at = time.Now().UTC(); diskPath == "" {
		return nil
	}
	if from.disk, err = os.Open(diskPath); err != nil {
		return err
	}
	name := from.facts().saved.Memory
	if name == "" {
		return nil
	}
	entries, err := os.ReadDir(a.Data.Memory(name))
	if errors.Is(err, fs.ErrNotExist) || (err == nil && len(entries) == 0) {
		// Its next wake will report the loss. Its files must not go unarchived for that.
		from.record = from.portable()
		from.dropMemory()
		return nil
	}
	from.memory = map[string]*os.File{}
	for _, entry := range entries {
		if from.memory[entry.Name()], err = os.Open(filepath.Join(a.Data.Memory(name), entry.Name())); err != nil {
			break
		}
	}
	return err
}

func (a *Archive) upload(ctx context.Context, upload *chunk.Upload, from *source, previous *manifest) (*manifest, error) {
	next := &manifest{header: header{format}, record: from.portable(), At: from.at, Disk: previous.Disk}
	if from.disk == nil {
		if from.facts().saved.Memory != "" {
			next.Memory = previous.Memory
		}
		if len(next.Memory) == 0 {
			next.dropMemory()
		}
		return next, nil
	}
	err := a.putTrees(ctx, upload, from.facts().trees())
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

// commit stores the manifest, and then says so in the record. On one machine the first is what makes
// a copy count. In a cluster the second is, which only the sandbox's owner can do. was is the record
// from before the copy.
func (a *Archive) commit(ctx context.Context, upload *chunk.Upload, m *manifest, was facts, files string) error {
	f := m.facts()
	// A new machine is no use without the keys of those who own the sandbox.
	if err := a.whenLeading(a.copySettings)(ctx); err != nil {
		return err
	}
	if err := errors.Join(a.awaitVolumes(ctx, m.record), fault.Point("archive.manifest")); err != nil {
		return err
	}
	copied := sandbox.Archive{At: m.At, Revision: f.revision, Manifest: a.nextCopyName(was)}
	if !f.live {
		copied.Files = files
	}
	key := manifestKey(f.kind, f.id, copied.Manifest)
	if err := a.putManifest(ctx, upload, key, m); err != nil {
		return err
	}
	if err := fault.Point("archive.record"); err != nil {
		return err
	}
	if err := a.Host.SetArchived(ctx, f.id, was.owner.Fence, copied); err != nil {
		return err
	}
	if key != was.manifestKey() && !was.archive.At.IsZero() {
		_ = a.bucket.Delete(ctx, was.manifestKey()) // Failing that, collection does.
	}
	return a.Store.PutArchiveEntry(ctx, store.ArchiveEntry{
		ID: f.id, Kind: f.kind, Digest: digestOf(m.record), Files: files, Asleep: !f.live,
	})
}

// putManifest and forget exclude each other, so a slow copy cannot bring back what was deleted.
func (a *Archive) putManifest(ctx context.Context, upload *chunk.Upload, key string, m *manifest) error {
	f := m.facts()
	unlock, err := a.locks.lock(ctx, manifestKey(f.kind, f.id, ""))
	if err != nil {
		return err
	}
	defer unlock()
	if _, found, err := a.Store.ArchiveState(ctx, f.id); !found {
		return errors.Join(err, sandbox.Errorf(sandbox.NotFound, "%s was deleted", f.id))
	}
	return a.put(ctx, key, m, upload)
}
