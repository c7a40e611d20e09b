package archive

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"torpor/internal/archive/chunk"
	"torpor/internal/durable"
	"torpor/internal/sandbox"
	"torpor/internal/units"
)

const makeRoomTimeout = 5 * time.Minute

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
	if err := errors.Join(a.removeFiles(saved), a.makeRoom(ctx, m.files()...)); err != nil {
		return nil, err
	}
	err = a.Disks.Import(ctx, saved.Disk, func(image *os.File) error { return a.chunks.GetFile(ctx, m.Disk, image) })
	if err != nil || saved.Memory == "" {
		return nil, err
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
	if err := a.fetchTrees(ctx, f.trees()); err != nil {
		return err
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

// makeRoom evicts others to fit a download in. It refuses one that could fill the host, which would
// damage mounted disks.
func (a *Archive) makeRoom(ctx context.Context, files ...chunk.File) error {
	var size int64
	for _, file := range files {
		size += file.Allocated()
	}
	needed := size + a.Host.DiskReserve()
	if short, err := a.isShort(needed); !short {
		return err
	}
	if a.started.Load() {
		// The caller holds a sandbox or snapshot, for which what is evicted may itself be waiting.
		limited, cancel := context.WithTimeout(sandbox.AsSystem(ctx), makeRoomTimeout)
		defer cancel()
		go func() {
			defer cancel()
			a.note(limited, jobEvict, a.evictUntil(limited, needed))
		}()
		<-limited.Done()
	}
	space, err := a.Disks.Space()
	if err == nil && space.Free < needed {
		return sandbox.Errorf(sandbox.NoSpace, "fetching from the archive takes %s, which the host's disk lacks: free %s and try again",
			units.FormatSize(size), units.FormatSize(needed-space.Free))
	}
	return err
}

// removeFiles is only for files whose record says that they are evicted.
func (a *Archive) removeFiles(saved sandbox.Saved) error {
	err := a.Disks.Remove(saved.Disk)
	if saved.Memory != "" {
		err = errors.Join(err, os.RemoveAll(a.Data.Memory(saved.Memory)))
	}
	return err
}
