package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"sync"
	"time"

	"torpor/internal/archive/bucket"
	"torpor/internal/archive/chunk"
	"torpor/internal/fault"
	"torpor/internal/store"
)

// ownerCheckEvery bounds how long a sweep goes on after another server has taken over.
const ownerCheckEvery = time.Second

// collector deletes the objects that no manifest names.
type collector struct {
	*Archive
	sweep chunk.Sweep
	// before spares what another server may have written and not yet named.
	before    time.Time
	checkedAt time.Time
	deleted   int

	usedMu sync.Mutex
	used   map[string]bool
}

// collect deletes nothing unless it could read every manifest.
func (a *Archive) collect(ctx context.Context) error {
	c := &collector{Archive: a, sweep: a.chunks.BeginSweep(), before: time.Now().Add(-a.CollectEvery), used: map[string]bool{}}
	defer c.sweep.End()
	// Trees go first, and chunks are then marked from the trees that stayed, since an upload that
	// holds a tree does not hold its chunks.
	for _, step := range []func(context.Context) error{c.markManifests, c.markTemplates, c.sweepTrees, c.markTrees, c.sweepChunks, c.sweepRuns} {
		if err := step(ctx); err != nil {
			return fmt.Errorf("collect: %w", err)
		}
	}
	if c.deleted > 0 {
		a.Log.Info("deleted unused objects from the archive", "count", c.deleted)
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
	for _, kind := range manifestKinds {
		err := c.eachObject(ctx, string(kind), func(ctx context.Context, object bucket.Object) error {
			m, err := c.getManifest(ctx, object.Key)
			if err == nil {
				c.mark(append(m.facts().trees(), object.Key), m.files()...)
			}
			return unlessMissing(err)
		})
		if err != nil {
			return err
		}
	}
	return c.checkEvicted(ctx)
}

// checkEvicted stops a collection that would destroy the only copy of a sandbox whose manifest was
// lost, or left out of a listing.
func (c *collector) checkEvicted(ctx context.Context) error {
	states, err := c.Store.ArchiveStates(ctx)
	for _, state := range states {
		key := manifestKey(state.Kind, state.ID)
		if r, err := parseRecord(state); err != nil || !r.facts().archive.Evicted || c.used[key] {
			continue
		}
		m, err := c.getManifest(ctx, key) // it may be newer than the listing
		if err != nil {
			return damagedIfMissing(key, err)
		}
		c.mark(m.facts().trees(), m.files()...)
	}
	return err
}

func (c *collector) markTemplates(ctx context.Context) error {
	var doc tables
	if err := c.get(ctx, templatesKey, &doc); err != nil {
		return unlessMissing(err)
	}
	trees, _, err := doc.needs()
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
		id := path.Base(object.Key)
		kind, err := c.Store.ArchiveEntryKind(ctx, id)
		if err != nil || kind != "" || c.used[manifestKey(store.ArchivedSandbox, id)] {
			return err
		}
		return c.deleteIfUnused(ctx, object)
	})
}

func (c *collector) sweepFolder(ctx context.Context, folder string) error {
	return c.bucket.List(ctx, folder, func(object bucket.Object) error { return c.deleteIfUnused(ctx, object) })
}

func (c *collector) deleteIfUnused(ctx context.Context, object bucket.Object) error {
	if c.used[object.Key] || object.Modified.After(c.before) {
		return nil
	}
	if err := fault.Point("collect.delete"); err != nil {
		return err
	}
	if time.Since(c.checkedAt) > ownerCheckEvery {
		if err := c.checkOwner(ctx); err != nil {
			return err
		}
		c.checkedAt = time.Now()
	}
	deleted, err := c.sweep.Delete(ctx, object.Key)
	if deleted {
		c.deleted++
	}
	return err
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
