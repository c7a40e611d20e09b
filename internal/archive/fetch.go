package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"torpor/internal/base/durable"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Fetch puts the evicted files of a sandbox or snapshot back on this host. If only the memory
// image is damaged, it fetches the rest and returns the damage as lostMemory.
func (v *Vault) Fetch(ctx context.Context, id string, saved sandbox.Saved) (lostMemory, err error) {
	lostMemory, err = v.fetch(ctx, id, saved)
	if err == nil {
		return lostMemory, nil
	}
	err = errors.Join(err, v.removeFiles(saved))
	if sandbox.KindOf(err) == sandbox.Internal {
		err = sandbox.Errorf(sandbox.Unavailable, "the files of %s are in the archive, and could not be fetched: %v; try again", id, err)
	}
	return nil, err
}

func (v *Vault) fetch(ctx context.Context, id string, saved sandbox.Saved) (lostMemory, err error) {
	m, key, err := v.ManifestOf(ctx, id)
	if err != nil {
		return nil, err
	}
	f := m.Facts()
	if !v.Protocol.isCopyOf(f.Saved, saved) {
		return nil, errors.Join(v.CheckWriter(ctx), damaged(key, errors.New("it holds other files than this server stored")))
	}
	if err := v.fetchTrees(ctx, layerKeys(f.Image.Layers)); err != nil {
		return nil, err
	}
	if saved.Memory != "" {
		// The engine and agent come first, since each reserves room of its own.
		lostMemory = v.fetchTrees(ctx, f.Trees())
	}
	if lostMemory != nil && sandbox.KindOf(lostMemory) != sandbox.Damaged {
		return nil, lostMemory
	}
	if err := v.removeFiles(saved); err != nil {
		return nil, err
	}
	release, err := v.reserveRoomToFetch(ctx, m.Files()...)
	if err != nil {
		return nil, err
	}
	defer release()
	err = v.fetchDisk(ctx, saved.Disk, m.Disk)
	if err != nil || saved.Memory == "" || lostMemory != nil {
		return lostMemory, err
	}
	if err = v.fetchMemory(ctx, m, saved.Memory); sandbox.KindOf(err) == sandbox.Damaged {
		return err, nil
	}
	return nil, err
}

// ManifestOf reads the manifest that a record names, and looks again if the owner has just replaced it.
func (v *Vault) ManifestOf(ctx context.Context, id string) (m *Manifest, key string, err error) {
	for {
		state, found, lookErr := v.Store.ArchiveState(ctx, id)
		if !found {
			return nil, "", cmp.Or(lookErr, sandbox.Errorf(sandbox.NotFound, "%s was deleted", id))
		}
		r, parseErr := ParseRecord(state)
		if parseErr != nil {
			return nil, "", parseErr
		} else if r.Facts().ManifestKey() == key {
			return nil, key, DamagedIfMissing(key, err)
		}
		key = r.Facts().ManifestKey()
		if m, err = v.GetManifest(ctx, key); !errors.Is(err, fs.ErrNotExist) {
			return m, key, err
		}
	}
}

func (v *Vault) fetchMemory(ctx context.Context, m *Manifest, into string) error {
	f := m.Facts()
	if f.Saved.Memory == "" {
		return sandbox.Errorf(sandbox.Damaged, "the memory image was already missing when %s was archived", f.ID)
	}
	return v.placeDir(v.Data.Memory(into), func(partial string) error {
		if err := os.Mkdir(partial, 0o700); err != nil {
			return err
		}
		for name, stored := range m.Memory {
			file, err := os.OpenFile(filepath.Join(partial, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if err != nil {
				return err
			}
			if err := errors.Join(v.Chunks.GetFile(ctx, stored, file), file.Sync(), file.Close()); err != nil {
				return err
			}
		}
		return durable.Sync(partial)
	})
}

// removeFiles is only for files whose record says that they are evicted.
func (v *Vault) removeFiles(saved sandbox.Saved) error {
	err := v.Disks.Remove(saved.Disk)
	if saved.Memory != "" {
		err = errors.Join(err, os.RemoveAll(v.Data.Memory(saved.Memory)))
	}
	return err
}

// Copied returns the record that the archive's copy of a sandbox was made with.
func (v *Vault) Copied(ctx context.Context, id string) (sandbox.Sandbox, error) {
	m, _, err := v.ManifestOf(ctx, id)
	if err != nil {
		return sandbox.Sandbox{}, err
	} else if m.Sandbox == nil {
		return sandbox.Sandbox{}, fmt.Errorf("%s is no sandbox", id)
	}
	return *m.Sandbox, nil
}

// Verify reads a record's whole copy back, before an eviction makes it the only one.
func (v *Vault) Verify(ctx context.Context, f Facts) error {
	key := f.ManifestKey()
	m, err := v.GetManifest(ctx, key)
	if err != nil {
		return DamagedIfMissing(key, err)
	}
	if m.Facts().Saved.Disk != f.Saved.Disk {
		return damaged(key, errors.New("it holds other files than this server stored"))
	}
	for _, file := range m.Files() {
		err = cmp.Or(err, v.Chunks.Verify(ctx, file))
	}
	return err
}

// finishEvictions removes what a crash left of an eviction or a fetch.
func (v *Vault) finishEvictions(local []store.ArchiveState) error {
	for _, state := range local {
		r, err := ParseRecord(state)
		if err != nil {
			continue // The replicator reports the bad record.
		}
		f := r.Facts()
		if f.Archive.Evicted && (exists(v.Disks.Path(f.Saved.Disk)) || (f.Saved.Memory != "" && exists(v.Data.Memory(f.Saved.Memory)))) {
			if err := v.removeFiles(f.Saved); err != nil {
				return err
			}
		}
	}
	return nil
}
