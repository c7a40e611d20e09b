package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/archive/bucket"
	"torpor/internal/archive/chunk"
	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// A local volume is archived as its disk image, which keeps all that a file system can hold. A
// cluster has no local volumes: it neither recovers these copies nor deletes them.
const (
	volumeFolder = string(store.ArchivedVolume)
	volumesTable = "volumes"
)

// volumeManifest describes one local volume. It is stored after its chunks.
type volumeManifest struct {
	header
	Volume store.Row `json:"volume"`
	// At is the instant whose files these are.
	At   time.Time  `json:"at"`
	Disk chunk.File `json:"disk"`
}

func (m *volumeManifest) validate() error {
	if m.Volume["s3"] != "" || len(m.Disk.Chunks) == 0 {
		return errors.New("it holds no local volume")
	}
	return errors.Join(checkName(m.Volume.ID()), m.Disk.Validate())
}

func volumeKey(id string) string { return manifestKey(store.ArchivedVolume, id, "") }

func volumeJob(id string) string { return "volume " + id }

func (a *Archive) getVolume(ctx context.Context, key string) (*volumeManifest, error) {
	m := new(volumeManifest)
	if err := a.get(ctx, key, m); err != nil {
		return nil, err
	}
	if volumeKey(m.Volume.ID()) != key {
		return nil, damaged(key, fmt.Errorf("it describes %s", m.Volume.ID()))
	}
	return m, nil
}

// copyDueVolumes copies each volume whose record is new or changed, and at each interval all the others.
func (a *Archive) copyDueVolumes(ctx context.Context) error {
	volumes, err := a.Store.LocalVolumes(ctx, "")
	periodic := a.Every != units.Never && time.Since(a.volumesCopiedAt) >= a.Every
	if periodic {
		a.volumesCopiedAt = time.Now()
	}
	volumes = slices.DeleteFunc(volumes, func(v store.LocalVolume) bool {
		job := volumeJob(v.ID)
		return !a.mayTry(job) || (!periodic && !a.isFailing(job) && v.Digest == digestOf(v.Row))
	})
	_ = a.copyVolumes(ctx, volumes) // Each failure is noted under its own job, so that it delays no other volume.
	return err
}

func (a *Archive) copyVolumes(ctx context.Context, volumes []store.LocalVolume) error {
	var copies errgroup.Group // One failure does not stop the others.
	copies.SetLimit(parallelCopies)
	for _, v := range volumes {
		copies.Go(func() error {
			err := a.copyVolume(ctx, v.ID)
			a.note(ctx, volumeJob(v.ID), err)
			return err
		})
	}
	return copies.Wait()
}

// copyMountedVolumes comes before a sleeper's manifest, so that recovered memory never remembers
// writes which its volumes lack.
func (a *Archive) copyMountedVolumes(ctx context.Context, mounts []sandbox.Mount) error {
	for _, mount := range mounts {
		volumes, err := a.Store.LocalVolumes(ctx, mount.VolumeID)
		if err != nil {
			return err
		}
		if len(volumes) == 0 || (mount.ReadOnly && volumes[0].Files != "") {
			continue
		}
		if err := a.copyVolumes(ctx, volumes); err != nil {
			return err
		}
	}
	return nil
}

// copyVolume brings the archive up to date with one volume.
func (a *Archive) copyVolume(ctx context.Context, id string) error {
	unlock, err := a.locks.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	volumes, err := a.Store.LocalVolumes(ctx, id)
	if len(volumes) == 0 {
		return err
	}
	v := volumes[0]
	if err := a.FlushVolume(id); err != nil {
		return fmt.Errorf("flush volume %s: %w", id, err)
	}
	modified, err := a.Disks.Modified(id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // It has just been deleted, or could not be recovered, which is a problem of its own.
	} else if err != nil || (v.Files == volumeVersion(modified) && v.Digest == digestOf(v.Row)) {
		return err
	}
	if err := a.uploadVolume(ctx, v); err != nil {
		return fmt.Errorf("copy volume %s: %w", id, err)
	}
	return nil
}

func volumeVersion(modified time.Time) string { return fmt.Sprint(modified.UnixNano()) }

func (a *Archive) uploadVolume(ctx context.Context, v store.LocalVolume) error {
	key := volumeKey(v.ID)
	var known chunk.File
	if v.Files != "" {
		previous, err := a.getVolume(ctx, key)
		if err == nil {
			known = previous.Disk
		} else if unlessMissing(err) != nil && sandbox.KindOf(err) != sandbox.Damaged {
			return err
		}
	}
	next := &volumeManifest{header: header{format}, Volume: v.Row, At: time.Now().UTC()}
	image, modified, err := a.Disks.OpenCopy(v.ID)
	if err != nil {
		return unlessMissing(err)
	}
	defer image.Close()
	upload := a.chunks.BeginUpload(known)
	defer upload.Close()
	if next.Disk, err = upload.PutFile(ctx, image); err != nil {
		return err
	}
	// A new machine is no use without the keys of the volume's team.
	if err := a.copySettings(ctx); err != nil {
		return err
	}

	// This lock excludes forget, so a slow copy cannot bring back a volume that was deleted.
	unlock, err := a.locks.lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	if volumes, err := a.Store.LocalVolumes(ctx, v.ID); len(volumes) == 0 {
		return err
	}
	// The entry goes first, so that a manifest never exists without one.
	entry := store.ArchiveEntry{ID: v.ID, Kind: store.ArchivedVolume}
	if err := a.Store.PutArchiveEntry(ctx, entry); err != nil {
		return err
	}
	if err := a.put(ctx, key, next, upload); err != nil {
		return err
	}
	entry.Digest, entry.Files = digestOf(v.Row), volumeVersion(modified)
	return a.Store.PutArchiveEntry(ctx, entry)
}

// recoverVolumes downloads the volumes whose files this host lacks, but for those that it has deleted.
func (a *Archive) recoverVolumes(ctx context.Context) error {
	deleted, err := a.Store.DeletedArchiveEntries(ctx)
	if err != nil {
		return err
	}
	return a.bucket.List(ctx, volumeFolder, func(object bucket.Object) error {
		id, _ := splitManifestKey(object.Key)
		if slices.Contains(deleted, id) || exists(a.Disks.Path(id)) {
			return nil
		}
		err := a.recoverVolume(ctx, object.Key)
		// One volume must not keep back all else. The next start tries it again.
		if kind := sandbox.KindOf(err); kind == sandbox.Damaged || kind == sandbox.NoSpace || errors.Is(err, errNameTaken) {
			a.note(ctx, "recover "+object.Key, err)
			return nil
		}
		return err
	})
}

var errNameTaken = errors.New("another volume has its name: delete that one, and restart the server")

func (a *Archive) recoverVolume(ctx context.Context, key string) error {
	m, err := a.getVolume(ctx, key)
	if err != nil {
		return err
	}
	id := m.Volume.ID()
	if err := a.Store.ImportRows(ctx, volumesTable, []store.Row{m.Volume}); err != nil {
		return err
	}
	volumes, err := a.Store.LocalVolumes(ctx, id)
	if err != nil {
		return err
	} else if len(volumes) == 0 {
		return errNameTaken
	}
	// With an entry, a delete of the volume reaches the archive even if its files never arrive.
	entry := store.ArchiveEntry{ID: id, Kind: store.ArchivedVolume, Digest: digestOf(volumes[0].Row)}
	if err := a.Store.PutArchiveEntry(ctx, entry); err != nil {
		return err
	}
	release, err := a.claimRoomToFetch(ctx, m.Disk)
	if err != nil {
		return err
	}
	defer release()
	a.Log.Info("fetching a volume from the archive", "volume", id, "copied", m.At, "bytes", m.Disk.Allocated())
	if err := a.Disks.Import(ctx, id, func(image *os.File) error { return a.chunks.GetFile(ctx, m.Disk, image) }); err != nil {
		return err
	}
	modified, err := a.Disks.Modified(id)
	if err != nil {
		return err
	}
	entry.Files = volumeVersion(modified)
	return a.Store.PutArchiveEntry(ctx, entry)
}
