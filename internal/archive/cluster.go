package archive

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"torpor/internal/archive/bucket"
	"torpor/internal/archive/chunk"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// firstCopyAfter is when a new sandbox of a cluster is copied. Until then it is lost with its worker.
const firstCopyAfter = 10 * time.Second

// Publish copies a sandbox or snapshot now, if it is this worker's.
func (a *Archive) Publish(ctx context.Context, id string) error { return a.copyInTurn(ctx, id) }

// Copied returns the record that the archive's copy of a sandbox was made with.
func (a *Archive) Copied(ctx context.Context, id string) (sandbox.Sandbox, error) {
	m, _, err := a.manifestOf(ctx, id)
	if err != nil {
		return sandbox.Sandbox{}, err
	} else if m.Sandbox == nil {
		return sandbox.Sandbox{}, fmt.Errorf("%s is no sandbox", id)
	}
	return *m.Sandbox, nil
}

// PutLayers stores those of a template's layers that the archive lacks. A record must name them by release.
func (a *Archive) PutLayers(ctx context.Context, layers []string) (release func(), err error) {
	upload := a.chunks.BeginUpload()
	if err = a.putTrees(ctx, upload, layerKeys(layers)); err == nil {
		err = a.Store.SpareObjects(ctx, upload.Held(), upload.Began())
	}
	if err != nil {
		upload.Close()
		return nil, err
	}
	return upload.Close, nil
}

// FetchLayers downloads those that this worker lacks.
func (a *Archive) FetchLayers(ctx context.Context, layers []string) error {
	err := a.fetchTrees(ctx, layerKeys(layers))
	if err != nil && sandbox.KindOf(err) == sandbox.Internal {
		return sandbox.Errorf(sandbox.Unavailable, "the template could not be fetched from the archive: %v; try again", err)
	}
	return err
}

// whenLeading returns a job that only one worker of a cluster does.
func (a *Archive) whenLeading(work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if a.Cluster.Leads() {
			return work(ctx)
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		clear(a.written) // The leader may replace them.
		return nil
	}
}

// dependsOnCopy reports whether a record would be stranded without its manifest.
func (a *Archive) dependsOnCopy(f facts) bool {
	if a.Cluster == nil {
		return f.archive.Evicted
	}
	return !f.archive.At.IsZero()
}

// nextCopyName names the next manifest of a cluster's sandbox. Names sort by fence and then by age,
// so one that sorts before the record's can never come to count. Snapshots never change, and need none.
func (a *Archive) nextCopyName(f facts) string {
	if a.Cluster == nil || f.owner.Worker == "" || f.kind != store.ArchivedSandbox {
		return ""
	}
	_, digits, _ := strings.Cut(f.archive.Manifest, "-")
	last, _ := strconv.ParseInt(digits, 10, 64)
	return fmt.Sprintf("%s-%016d", fenceName(f.owner.Fence), max(time.Now().UnixMicro(), last+1))
}

func fenceName(fence int64) string { return fmt.Sprintf("%010d", fence) }

// isSuperseded reports whether a manifest of the record is not the one that counts, and never will be.
func (a *Archive) isSuperseded(f facts, name string) bool {
	if name == f.archive.Manifest {
		return false
	} else if a.Cluster == nil {
		return name != ""
	}
	fence := fenceName(f.owner.Fence)
	return name < fence || (strings.HasPrefix(f.archive.Manifest, fence) && name < f.archive.Manifest)
}

// deleteCopies deletes the manifests that a cluster has made of a sandbox, but for one.
func (a *Archive) deleteCopies(ctx context.Context, id, keptKey string) error {
	return a.bucket.List(ctx, copiesFolder+"/"+id, func(object bucket.Object) error {
		if object.Key == keptKey {
			return nil
		}
		return a.bucket.Delete(ctx, object.Key)
	})
}

// awaitVolumes comes before a sleeper may move, so that the next host finds what it wrote. In a
// cluster a neighbour may keep a file open for ever, so only a drain, which stops them all, insists.
func (a *Archive) awaitVolumes(ctx context.Context, r record) error {
	if r.Sandbox == nil || r.Sandbox.State.Live() {
		return nil
	}
	if a.Cluster == nil {
		return a.copyMountedVolumes(ctx, r.Sandbox.Mounts)
	}
	if err := a.AwaitVolumes(ctx, r.Sandbox.Mounts); a.Cluster.Draining() {
		return err
	}
	return nil
}

// One worker's collection cannot see another's uploads. So it first dooms an object in the store, and
// deletes it only in a later round, whose reading of the manifests began a grace after that. An upload
// spares its objects just before it stores a manifest, and has half the grace to do so.
func (a *Archive) putLimit() time.Duration { return 2 * a.Cluster.Lease() }

func (a *Archive) putSpared(ctx context.Context, key string, packed []byte, upload *chunk.Upload) error {
	ctx, cancel := context.WithTimeout(ctx, a.putLimit())
	defer cancel()
	if err := a.Store.SpareObjects(ctx, upload.Held(), upload.Began()); err != nil {
		return err
	}
	return a.bucket.Put(ctx, key, packed)
}

// deleteShared reports whether it deleted an object that a round, which began then, found unused.
func (a *Archive) deleteShared(ctx context.Context, key string, began time.Time) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, a.putLimit())
	defer cancel()
	grace := max(a.CollectEvery/2, 2*a.putLimit())
	if ripe, err := a.Store.DoomObject(ctx, key, time.Since(began)+grace, 2*a.putLimit()); !ripe {
		return false, err
	}
	if err := a.bucket.Delete(ctx, key); err != nil {
		return false, err
	}
	return true, a.Store.ObjectDeleted(ctx, key)
}
