package archive

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"torpor/internal/archive/chunk"
	"torpor/internal/base/durable"
	"torpor/internal/host/capacity"
	"torpor/internal/sandbox"
)

// Fetch puts the evicted files of a sandbox or snapshot back on this host. If only the memory
// image is damaged, it fetches the rest and returns the damage as lostMemory.
func (a *Archive) Fetch(ctx context.Context, id string, saved sandbox.Saved) (lostMemory, err error) {
	lostMemory, err = a.fetch(ctx, id, saved)
	if err == nil {
		return lostMemory, nil
	}
	err = errors.Join(err, a.removeFiles(saved))
	if sandbox.KindOf(err) == sandbox.Internal {
		err = sandbox.Errorf(sandbox.Unavailable, "the files of %s are in the archive, and could not be fetched: %v; try again", id, err)
	}
	return nil, err
}

func (a *Archive) fetch(ctx context.Context, id string, saved sandbox.Saved) (lostMemory, err error) {
	m, key, err := a.manifestOf(ctx, id)
	if err != nil {
		return nil, err
	}
	f := m.facts()
	// Each worker gives the files names of its own, and knows the copy by its key instead.
	renamed := a.Cluster != nil
	if !renamed && (f.saved.Disk != saved.Disk || (saved.Memory != "" && f.saved.Memory != "" && f.saved.Memory != saved.Memory)) {
		return nil, errors.Join(a.checkOwner(ctx), damaged(key, errors.New("it holds other files than this server stored")))
	}
	if err := a.fetchTrees(ctx, layerKeys(f.image.Layers)); err != nil {
		return nil, err
	}
	if saved.Memory != "" {
		// The engine and agent come first, since each claims room of its own.
		lostMemory = a.fetchTrees(ctx, f.trees())
	}
	if lostMemory != nil && sandbox.KindOf(lostMemory) != sandbox.Damaged {
		return nil, lostMemory
	}
	if err := a.removeFiles(saved); err != nil {
		return nil, err
	}
	release, err := a.claimRoomToFetch(ctx, m.files()...)
	if err != nil {
		return nil, err
	}
	defer release()
	err = a.Disks.Import(ctx, saved.Disk, func(image *os.File) error { return a.chunks.GetFile(ctx, m.Disk, image) })
	if err != nil || saved.Memory == "" || lostMemory != nil {
		return lostMemory, err
	}
	if err = a.fetchMemory(ctx, m, saved.Memory); sandbox.KindOf(err) == sandbox.Damaged {
		return err, nil
	}
	return nil, err
}

// manifestOf reads the manifest that a record names, which its owner may be replacing meanwhile.
func (a *Archive) manifestOf(ctx context.Context, id string) (m *manifest, key string, err error) {
	for {
		state, found, lookErr := a.Store.ArchiveState(ctx, id)
		if !found {
			return nil, "", cmp.Or(lookErr, sandbox.Errorf(sandbox.NotFound, "%s was deleted", id))
		}
		r, parseErr := parseRecord(state)
		if parseErr != nil {
			return nil, "", parseErr
		} else if r.facts().manifestKey() == key {
			return nil, key, damagedIfMissing(key, err)
		}
		key = r.facts().manifestKey()
		if m, err = a.getManifest(ctx, key); !errors.Is(err, fs.ErrNotExist) {
			return m, key, err
		}
	}
}

func (a *Archive) fetchMemory(ctx context.Context, m *manifest, into string) error {
	f := m.facts()
	if f.saved.Memory == "" {
		return sandbox.Errorf(sandbox.Damaged, "the memory image was already missing when %s was archived", f.id)
	}
	return a.placeDir(a.Data.Memory(into), func(partial string) error {
		if err := os.Mkdir(partial, 0o700); err != nil {
			return err
		}
		for name, stored := range m.Memory {
			file, err := os.OpenFile(filepath.Join(partial, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if err != nil {
				return err
			}
			if err := errors.Join(a.chunks.GetFile(ctx, stored, file), file.Sync(), file.Close()); err != nil {
				return err
			}
		}
		return durable.Sync(partial)
	})
}

func (a *Archive) claimRoomToFetch(ctx context.Context, files ...chunk.File) (release func(), err error) {
	var size int64
	for _, file := range files {
		size += file.Allocated()
	}
	return a.ReserveRoom(ctx, capacity.ForWriters, size)
}

// removeFiles is only for files whose record says that they are evicted.
func (a *Archive) removeFiles(saved sandbox.Saved) error {
	err := a.Disks.Remove(saved.Disk)
	if saved.Memory != "" {
		err = errors.Join(err, os.RemoveAll(a.Data.Memory(saved.Memory)))
	}
	return err
}
