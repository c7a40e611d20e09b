package replicate

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/archive"
	"torpor/internal/archive/bucket"
	"torpor/internal/archive/chunk"
	"torpor/internal/base/fault"
	"torpor/internal/sandbox"
)

// writerCheckInterval bounds how long a sweep goes on after another server has taken over.
const writerCheckInterval = time.Second

// collector deletes the objects that no manifest names.
type collector struct {
	*Replicator
	sweep   chunk.Sweep
	began   time.Time
	deleted atomic.Int64

	// usedMu guards the next two while they are filled. The sweeps only read them, and need no lock.
	usedMu sync.Mutex
	// used has the manifests, trees and run markers. The far more numerous chunks are in usedChunks. The few
	// unused ones that it spares go at a later collection.
	used       map[string]bool
	usedChunks *filter

	checkMu   sync.Mutex
	checkedAt time.Time
}

// collect deletes nothing unless it could read every manifest.
func (r *Replicator) collect(ctx context.Context) error {
	c := &collector{Replicator: r, sweep: r.vault.Chunks.BeginSweep(), began: time.Now(), used: map[string]bool{}, usedChunks: newFilter()}
	defer c.sweep.End()
	// Trees go first, and the chunks of those that stayed are then kept, since an upload that
	// keeps a tree does not keep its chunks.
	for _, step := range []func(context.Context) error{
		c.keepManifests, c.keepNeededCopies, c.keepVolumes, c.keepTemplates,
		c.sweepTrees, c.keepTrees, c.sweepChunks, c.sweepRuns,
	} {
		if err := step(ctx); err != nil {
			return fmt.Errorf("collect: %w", err)
		}
	}
	if c.deleted.Load() > 0 {
		r.Log.Info("deleted unused objects from the archive", "count", c.deleted.Load())
	}
	return r.vault.Protocol.EndCollection(ctx)
}

func (c *collector) keep(keys []string, files ...chunk.File) {
	c.usedMu.Lock()
	defer c.usedMu.Unlock()
	for _, key := range keys {
		c.used[key] = true
	}
	for _, file := range files {
		for _, piece := range file.Chunks {
			c.usedChunks.add(piece.Key())
		}
	}
}

func (c *collector) keepManifests(ctx context.Context) error {
	return c.eachObject(ctx, archive.ManifestFolders, c.keepManifest)
}

func (c *collector) keepManifest(ctx context.Context, object bucket.Object) error {
	id, name := archive.SplitManifestKey(object.Key)
	if superseded, err := c.vault.Protocol.IsSuperseded(ctx, id, name); err != nil {
		return err
	} else if superseded {
		if err := c.recheckWriter(ctx); err != nil {
			return err
		}
		return c.vault.Bucket.Delete(ctx, object.Key)
	}
	m, err := c.vault.GetManifest(ctx, object.Key)
	if err == nil {
		c.keep(append(m.Facts().Trees(), object.Key, archive.RunKey(id)), m.Files()...)
	}
	return bucket.UnlessMissing(err)
}

// keepNeededCopies stops a collection that would destroy the only copy of a sandbox whose manifest
// was lost, or left out of a listing.
func (c *collector) keepNeededCopies(ctx context.Context) error {
	states, err := c.Store.AllArchiveStates(ctx)
	for _, state := range states {
		rec, err := archive.ParseRecord(state)
		if err != nil || !c.vault.Protocol.DependsOnCopy(rec.Facts()) || c.used[rec.Facts().ManifestKey()] {
			continue
		}
		m, _, err := c.vault.ManifestOf(ctx, state.ID) // The manifest may be newer than the listing.
		if err == nil {
			c.keep(m.Facts().Trees(), m.Files()...)
		} else if sandbox.KindOf(err) != sandbox.NotFound {
			return err
		}
	}
	return err
}

func (c *collector) keepVolumes(ctx context.Context) error {
	return c.eachObject(ctx, []string{archive.VolumeFolder}, func(ctx context.Context, object bucket.Object) error {
		m, err := c.vault.GetVolume(ctx, object.Key)
		if err == nil {
			c.keep(nil, m.Disk)
		}
		return bucket.UnlessMissing(err)
	})
}

func (c *collector) keepTemplates(ctx context.Context) error {
	trees, err := c.vault.TemplateTrees(ctx)
	c.keep(trees)
	return err
}

func (c *collector) sweepTrees(ctx context.Context) error {
	return c.eachObject(ctx, archive.TreeFolders, c.deleteIfUnused)
}

func (c *collector) keepTrees(ctx context.Context) error {
	return c.eachObject(ctx, archive.TreeFolders, func(ctx context.Context, object bucket.Object) error {
		var tree archive.TreeManifest
		err := c.vault.Get(ctx, object.Key, &tree)
		c.keep(nil, tree.Tar)
		return err
	})
}

func (c *collector) sweepChunks(ctx context.Context) error {
	return c.eachObject(ctx, []string{chunk.Folder}, func(ctx context.Context, object bucket.Object) error {
		if c.usedChunks.mayHave(object.Key) {
			return nil
		}
		return c.deleteIfUnused(ctx, object)
	})
}

// sweepRuns deletes the markers of sandboxes that are gone from here and from the archive.
func (c *collector) sweepRuns(ctx context.Context) error {
	return c.vault.Bucket.List(ctx, archive.RunFolder, func(object bucket.Object) error {
		if kind, err := c.Store.ArchiveEntryKind(ctx, path.Base(object.Key)); err != nil || kind != "" {
			return err
		}
		return c.deleteIfUnused(ctx, object)
	})
}

func (c *collector) deleteIfUnused(ctx context.Context, object bucket.Object) error {
	// A young object may be one that another server has written and not yet named.
	if c.used[object.Key] || object.Modified.After(c.began.Add(-c.CollectEvery)) {
		return nil
	}
	if err := fault.Point("collect.delete"); err != nil {
		return err
	}
	if err := c.recheckWriter(ctx); err != nil {
		return err
	}
	deleted, err := c.vault.Protocol.DeleteUnused(ctx, c.sweep, object.Key, c.began)
	if deleted {
		c.deleted.Add(1)
	}
	return err
}

func (c *collector) recheckWriter(ctx context.Context) error {
	c.checkMu.Lock()
	defer c.checkMu.Unlock()
	if time.Since(c.checkedAt) < writerCheckInterval {
		return nil
	}
	err := c.vault.CheckWriter(ctx)
	if err == nil {
		c.checkedAt = time.Now()
	}
	return err
}

// eachObject lists one folder after another, and works on several of a folder's objects at once.
func (c *collector) eachObject(ctx context.Context, folders []string, work func(context.Context, bucket.Object) error) error {
	for _, folder := range folders {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(archive.ParallelGets)
		listErr := c.vault.Bucket.List(ctx, folder, func(object bucket.Object) error {
			group.Go(func() error { return work(ctx, object) })
			return nil
		})
		if err := cmp.Or(group.Wait(), listErr); err != nil {
			return err
		}
	}
	return nil
}
