package replicate

import (
	"context"
	"maps"
	"os"
	"slices"

	"torpor/internal/archive"
	"torpor/internal/archive/chunk"
	"torpor/internal/host/memimage"
)

// upload stores what a source has and the previous manifest lacks, and returns the next manifest. spent may be nil.
func (r *Replicator) upload(ctx context.Context, upload *chunk.Upload, from *source, previous *archive.Manifest,
	spent *spentMemory) (next *archive.Manifest, err error) {
	next = &archive.Manifest{Header: archive.Header{Format: archive.Format}, Record: from.Portable(), At: from.at, Disk: previous.Disk}
	f := from.Facts()
	if from.disk == nil {
		if f.Saved.Memory != "" {
			next.Memory = previous.Memory
		}
		if len(next.Memory) == 0 {
			next.DropMemory()
		}
		return next, nil
	}
	known := previous.Memory
	if spent != nil {
		known = spent.files
		upload.Inherit(spent.keeper, slices.Collect(maps.Values(known))...)
	}
	trees := f.Trees()
	if f.Live && previous.Sandbox != nil {
		// These copies are frequent, so they take the last one's word that the archive has its layers.
		trees = slices.DeleteFunc(trees, func(key string) bool { return slices.Contains(previous.Facts().Trees(), key) })
	}
	if err := r.vault.PutTrees(ctx, upload, trees); err != nil {
		return nil, err
	}
	if next.Disk, err = r.putDisk(ctx, upload, f.Saved.Disk, from.disk, previous.Disk, originOf(from.Record)); err != nil {
		return nil, err
	}
	next.Memory = map[string]chunk.File{}
	for name, file := range from.memory {
		if stored, found := known[name]; found && memimage.IsPack(name) && r.vault.Chunks.IsSound(stored) {
			next.Memory[name], err = stored, upload.KeepFile(ctx, stored)
		} else {
			next.Memory[name], err = upload.PutPages(ctx, file)
		}
		if err != nil {
			return nil, err
		}
	}
	return next, nil
}

// originOf returns the id of the sandbox or snapshot whose disk a record's was cloned from, if any.
func originOf(rec archive.Record) string {
	if rec.Snapshot != nil {
		return rec.Snapshot.SandboxID
	}
	return rec.Sandbox.Parent
}

// putDisk stores a clone of the disk with a name. It reads only what has changed since the previous copy, or
// else since the last copy of its origin, provided that this host has a baseline of either.
func (r *Replicator) putDisk(ctx context.Context, upload *chunk.Upload, name string, clone *os.File,
	previous chunk.File, origin string) (chunk.File, error) {
	if changes := r.vault.ChangesSince(name, previous, clone); changes != nil {
		upload.ExpectNew = true
		defer func() { upload.ExpectNew = false }()
		return upload.PutChanges(ctx, clone, previous, changes)
	}
	if base, changes := r.changesSinceOrigin(ctx, upload, origin, clone); changes != nil {
		return upload.PutChanges(ctx, clone, base, changes)
	}
	return upload.PutFile(ctx, clone)
}

// changesSinceOrigin keeps the chunks of the base that it returns. changes is nil if they cannot be told.
func (r *Replicator) changesSinceOrigin(ctx context.Context, upload *chunk.Upload, origin string, clone *os.File) (base chunk.File, changes chunk.Changes) {
	if origin == "" {
		return base, nil
	}
	m, _, err := r.vault.ManifestOf(ctx, origin)
	if err != nil {
		return base, nil
	}
	if changes = r.vault.ChangesSince(m.Facts().Saved.Disk, m.Disk, clone); changes == nil || upload.KeepFile(ctx, m.Disk) != nil {
		return base, nil
	}
	// Until they were kept, only that manifest saved the chunks from collection.
	if again, _, err := r.vault.ManifestOf(ctx, origin); err != nil || !slices.Equal(again.Disk.Chunks, m.Disk.Chunks) {
		return base, nil
	}
	return m.Disk, changes
}

// keepSpentMemory comes before a manifest with memory is replaced by one of a live sandbox's files.
func (r *Replicator) keepSpentMemory(ctx context.Context, id string, files map[string]chunk.File) error {
	spent := &spentMemory{files: files, keeper: r.vault.Chunks.BeginUpload()}
	for _, file := range files {
		if err := spent.keeper.KeepFile(ctx, file); err != nil {
			spent.release()
			return err
		}
	}
	r.awake.swapSpent(id, spent).release()
	return nil
}
