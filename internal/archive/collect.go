package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/archive/bucket"
	"torpor/internal/archive/chunk"
	"torpor/internal/base/fault"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// ownerCheckEvery bounds how long a sweep goes on after another server has taken over.
const ownerCheckEvery = time.Second

// collector deletes the objects that no manifest names.
type collector struct {
	*Archive
	sweep   chunk.Sweep
	began   time.Time
	deleted atomic.Int64

	// Sweeps only read used.
	usedMu sync.Mutex
	used   map[string]bool

	checkMu   sync.Mutex
	checkedAt time.Time
}

// collect deletes nothing unless it could read every manifest.
func (a *Archive) collect(ctx context.Context) error {
	c := &collector{Archive: a, sweep: a.chunks.BeginSweep(), began: time.Now(), used: map[string]bool{}}
	defer c.sweep.End()
	// Trees go first, and chunks are then marked from the trees that stayed, since an upload that
	// holds a tree does not hold its chunks.
	for _, step := range []func(context.Context) error{
		c.markManifests, c.markVolumes, c.markTemplates, c.sweepTrees, c.markTrees, c.sweepChunks, c.sweepRuns,
	} {
		if err := step(ctx); err != nil {
			return fmt.Errorf("collect: %w", err)
		}
	}
	if c.deleted.Load() > 0 {
		a.Log.Info("deleted unused objects from the archive", "count", c.deleted.Load())
	}
	if a.Cluster != nil {
		return a.Store.ForgetDeletedObjects(ctx)
	}
	return nil
}

func (c *collector) mark(keys []string, files ...chunk.File) {
	c.usedMu.Lock()
	defer c.usedMu.Unlock()
	for _, key := range keys {
		c.used[key] = true
	}
	for _, file := range files {
		for _, piece := range file.Chunks {
			c.used[piece.Key()] = true
		}
	}
}

func (c *collector) markManifests(ctx context.Context) error {
	for _, folder := range manifestFolders {
		if err := c.eachObject(ctx, folder, c.markManifest); err != nil {
			return err
		}
	}
	return c.markNeededCopies(ctx)
}

func (c *collector) markManifest(ctx context.Context, object bucket.Object) error {
	id, name := splitManifestKey(object.Key)
	if c.Cluster != nil || name != "" {
		if dead, err := c.isDead(ctx, id, name); err != nil {
			return err
		} else if dead {
			if err := c.recheckOwner(ctx); err != nil {
				return err
			}
			return c.bucket.Delete(ctx, object.Key)
		}
	}
	m, err := c.getManifest(ctx, object.Key)
	if err == nil {
		c.mark(append(m.facts().trees(), object.Key, runKey(id)), m.files()...)
	}
	return unlessMissing(err)
}

// isDead finds the manifests that a stale worker stored in vain, or that a crash left behind.
func (c *collector) isDead(ctx context.Context, id, name string) (bool, error) {
	state, found, err := c.Store.ArchiveState(ctx, id)
	if !found {
		return false, err // Recovery may have failed to read it, or the database may be an older backup.
	}
	r, err := parseRecord(state)
	return err == nil && r.Sandbox != nil && c.isSuperseded(r.facts(), name), err
}

// markNeededCopies stops a collection that would destroy the only copy of a sandbox whose manifest
// was lost, or left out of a listing.
func (c *collector) markNeededCopies(ctx context.Context) error {
	states, err := c.Store.AllArchiveStates(ctx)
	for _, state := range states {
		if r, err := parseRecord(state); err != nil || !c.dependsOnCopy(r.facts()) || c.used[r.facts().manifestKey()] {
			continue
		}
		m, _, err := c.manifestOf(ctx, state.ID) // it may be newer than the listing
		if err == nil {
			c.mark(m.facts().trees(), m.files()...)
		} else if sandbox.KindOf(err) != sandbox.NotFound {
			return err
		}
	}
	return err
}

func (c *collector) markVolumes(ctx context.Context) error {
	return c.eachObject(ctx, volumeFolder, func(ctx context.Context, object bucket.Object) error {
		m, err := c.getVolume(ctx, object.Key)
		if err == nil {
			c.mark(nil, m.Disk)
		}
		return unlessMissing(err)
	})
}

func (c *collector) markTemplates(ctx context.Context) error {
	var doc tables
	if err := c.get(ctx, templatesKey, &doc); unlessMissing(err) != nil {
		return err
	}
	rows := doc.Tables[templatesTable]
	if c.Cluster != nil { // Workers fetch the built-in ones too, and the newest.
		records, err := c.Store.TemplateRecords(ctx)
		if err != nil {
			return err
		}
		for _, record := range records {
			rows = append(rows, store.Row{"record": string(record)})
		}
	}
	trees, _, err := templateNeeds(rows)
	c.mark(trees)
	return err
}

func (c *collector) sweepTrees(ctx context.Context) error {
	for _, folder := range treeFolders {
		if err := c.sweepFolder(ctx, folder); err != nil {
			return err
		}
	}
	return nil
}

func (c *collector) markTrees(ctx context.Context) error {
	for _, folder := range treeFolders {
		err := c.eachObject(ctx, folder, func(ctx context.Context, object bucket.Object) error {
			var tree treeManifest
			err := c.get(ctx, object.Key, &tree)
			c.mark(nil, tree.Tar)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *collector) sweepChunks(ctx context.Context) error { return c.sweepFolder(ctx, chunk.Folder) }

// sweepRuns deletes the markers of sandboxes that are gone from here and from the archive.
func (c *collector) sweepRuns(ctx context.Context) error {
	return c.bucket.List(ctx, runFolder, func(object bucket.Object) error {
		if kind, err := c.Store.ArchiveEntryKind(ctx, path.Base(object.Key)); err != nil || kind != "" {
			return err
		}
		return c.deleteIfUnused(ctx, object)
	})
}

func (c *collector) sweepFolder(ctx context.Context, folder string) error {
	return c.eachObject(ctx, folder, c.deleteIfUnused)
}

func (c *collector) deleteIfUnused(ctx context.Context, object bucket.Object) error {
	// A young object may be one that another server has written and not yet named.
	if c.used[object.Key] || object.Modified.After(c.began.Add(-c.CollectEvery)) {
		return nil
	}
	if err := fault.Point("collect.delete"); err != nil {
		return err
	}
	if err := c.recheckOwner(ctx); err != nil {
		return err
	}
	deleted, err := c.delete(ctx, object.Key)
	if deleted {
		c.deleted.Add(1)
	}
	return err
}

func (c *collector) recheckOwner(ctx context.Context) error {
	c.checkMu.Lock()
	defer c.checkMu.Unlock()
	if time.Since(c.checkedAt) < ownerCheckEvery {
		return nil
	}
	err := c.checkOwner(ctx)
	if err == nil {
		c.checkedAt = time.Now()
	}
	return err
}

func (c *collector) delete(ctx context.Context, key string) (deleted bool, err error) {
	if c.Cluster != nil {
		return c.deleteShared(ctx, key, c.began)
	}
	return c.sweep.Delete(ctx, key)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
