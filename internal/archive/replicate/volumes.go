package replicate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/archive"
	"torpor/internal/archive/bucket"
	"torpor/internal/archive/chunk"
	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// copyDueVolumes copies each volume whose record is new or changed, and at each interval all whose files have changed.
func (r *Replicator) copyDueVolumes(ctx context.Context) error {
	volumes, err := r.Store.LocalVolumes(ctx, "")
	periodic := r.Every != units.Never && time.Since(r.volumesCopiedAt) >= r.Every
	if periodic {
		r.volumesCopiedAt = time.Now()
	}
	volumes = slices.DeleteFunc(volumes, func(v store.LocalVolume) bool {
		job := archive.VolumeJob(v.ID)
		return !r.vault.Jobs.MayTry(job) || (!periodic && !r.vault.Jobs.IsFailing(job) && v.Digest == archive.DigestOf(v.Row))
	})
	_ = r.copyVolumes(ctx, volumes) // Each failure is noted under its own job, so that it delays no other volume.
	return err
}

func (r *Replicator) copyVolumes(ctx context.Context, volumes []store.LocalVolume) error {
	var copies errgroup.Group // One failure does not stop the others.
	copies.SetLimit(parallelCopies)
	for _, v := range volumes {
		copies.Go(func() error {
			err := r.copyVolume(ctx, v.ID)
			r.vault.Jobs.Note(ctx, archive.VolumeJob(v.ID), err)
			return err
		})
	}
	return copies.Wait()
}

// copyMountedVolumes comes before a sleeper's manifest, so that recovered memory never remembers
// writes which its volumes lack.
func (r *Replicator) copyMountedVolumes(ctx context.Context, mounts []sandbox.Mount) error {
	for _, mount := range mounts {
		volumes, err := r.Store.LocalVolumes(ctx, mount.VolumeID)
		if err != nil {
			return err
		}
		if len(volumes) == 0 || (mount.ReadOnly && volumes[0].Files != "") {
			continue
		}
		if err := r.copyVolumes(ctx, volumes); err != nil {
			return err
		}
	}
	return nil
}

// copyVolume brings the archive up to date with one volume.
func (r *Replicator) copyVolume(ctx context.Context, id string) error {
	unlock, err := r.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	volumes, err := r.Store.LocalVolumes(ctx, id)
	if len(volumes) == 0 {
		return err
	}
	v := volumes[0]
	if err := r.volumes.Flush(id); err != nil {
		return fmt.Errorf("flush volume %s: %w", id, err)
	}
	modified, err := r.Disks.Modified(id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // The volume has just been deleted, or could not be recovered, which is a problem of its own.
	} else if err != nil || (v.Files == archive.VolumeVersion(modified) && v.Digest == archive.DigestOf(v.Row)) {
		return err
	}
	if err := r.uploadVolume(ctx, v); err != nil {
		return fmt.Errorf("copy volume %s: %w", id, err)
	}
	return nil
}

func (r *Replicator) uploadVolume(ctx context.Context, v store.LocalVolume) error {
	key := archive.VolumeKey(v.ID)
	var known chunk.File
	if v.Files != "" {
		previous, err := r.vault.GetVolume(ctx, key)
		if err == nil {
			known = previous.Disk
		} else if bucket.UnlessMissing(err) != nil && sandbox.KindOf(err) != sandbox.Damaged {
			return err
		}
	}
	next := &archive.VolumeManifest{Header: archive.Header{Format: archive.Format}, Volume: v.Row, At: time.Now().UTC()}
	image, modified, err := r.Disks.OpenCopy(v.ID)
	if err != nil {
		return bucket.UnlessMissing(err)
	}
	defer image.Close()
	upload := r.vault.Chunks.BeginUpload(known)
	defer upload.Close()
	if next.Disk, err = r.putDisk(ctx, upload, v.ID, image, known, ""); err != nil {
		return err
	}
	// A new machine is no use without the keys of the volume's team.
	if err := r.copySettings(ctx); err != nil {
		return err
	}
	if err := r.vault.PutVolume(ctx, upload, next, modified); err != nil {
		return err
	}
	r.vault.KeepBaseline(v.ID, next.Disk, image)
	return nil
}
