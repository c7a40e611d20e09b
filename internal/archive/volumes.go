package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"torpor/internal/archive/bucket"
	"torpor/internal/archive/chunk"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// VolumeManifest describes one local volume, and is stored after its chunks. A local volume is archived as
// its disk image, which keeps all that a file system can hold. A cluster has no local volumes: it neither
// recovers these copies nor deletes them.
type VolumeManifest struct {
	Header
	Volume store.Row `json:"volume"`
	// At is the instant whose files these are.
	At   time.Time  `json:"at"`
	Disk chunk.File `json:"disk"`
}

func (m *VolumeManifest) validate() error {
	if m.Volume["s3"] != "" || len(m.Disk.Chunks) == 0 {
		return errors.New("it holds no local volume")
	}
	return errors.Join(checkName(m.Volume.ID()), m.Disk.Validate())
}

// VolumeKey is the key of a volume's manifest.
func VolumeKey(id string) string { return ManifestKey(store.ArchivedVolume, id, "") }

// GetVolume is Get, and checks that the manifest is of the volume that its key names.
func (v *Vault) GetVolume(ctx context.Context, key string) (*VolumeManifest, error) {
	m := new(VolumeManifest)
	if err := v.Get(ctx, key, m); err != nil {
		return nil, err
	}
	if VolumeKey(m.Volume.ID()) != key {
		return nil, damaged(key, fmt.Errorf("it describes %s", m.Volume.ID()))
	}
	return m, nil
}

// VolumeVersion names the state of a volume's files by when its image last changed.
func VolumeVersion(modified time.Time) string { return fmt.Sprint(modified.UnixNano()) }

// PutVolume stores a volume's manifest if the volume still exists. It shares a lock with Deleted, so a slow
// copy cannot bring back what was deleted. modified is when the image that was copied last changed.
func (v *Vault) PutVolume(ctx context.Context, upload *chunk.Upload, m *VolumeManifest, modified time.Time) error {
	id := m.Volume.ID()
	key := VolumeKey(id)
	unlock, err := v.locks.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	if volumes, err := v.Store.LocalVolumes(ctx, id); len(volumes) == 0 {
		return err
	}
	// The entry goes first, so that a manifest never exists without one.
	entry := store.ArchiveEntry{ID: id, Kind: store.ArchivedVolume}
	if err := v.Store.PutArchiveEntry(ctx, entry); err != nil {
		return err
	}
	if err := v.Put(ctx, key, m, upload); err != nil {
		return err
	}
	entry.Digest, entry.Files = DigestOf(m.Volume), VolumeVersion(modified)
	return v.Store.PutArchiveEntry(ctx, entry)
}

// recoverVolumes downloads the volumes whose files this host lacks, except those that it has deleted.
func (v *Vault) recoverVolumes(ctx context.Context) error {
	deleted, err := v.Store.DeletedArchiveEntries(ctx)
	if err != nil {
		return err
	}
	return v.Bucket.List(ctx, VolumeFolder, func(object bucket.Object) error {
		id, _ := SplitManifestKey(object.Key)
		if slices.Contains(deleted, id) || exists(v.Disks.Path(id)) {
			return nil
		}
		err := v.recoverVolume(ctx, object.Key)
		// One bad volume must not stop the recovery. The next start tries it again.
		if kind := sandbox.KindOf(err); kind == sandbox.Damaged || kind == sandbox.NoSpace || errors.Is(err, errNameTaken) {
			v.Jobs.Note(ctx, recoverJob(object.Key), err)
			return nil
		}
		return err
	})
}

var errNameTaken = errors.New("another volume has its name: delete that one, and restart the server")

func (v *Vault) recoverVolume(ctx context.Context, key string) error {
	m, err := v.GetVolume(ctx, key)
	if err != nil {
		return err
	}
	id := m.Volume.ID()
	if err := v.Store.ImportRows(ctx, volumesTable, []store.Row{m.Volume}); err != nil {
		return err
	}
	volumes, err := v.Store.LocalVolumes(ctx, id)
	if err != nil {
		return err
	} else if len(volumes) == 0 {
		return errNameTaken
	}
	// With an entry, a delete of the volume reaches the archive even if its files never arrive.
	entry := store.ArchiveEntry{ID: id, Kind: store.ArchivedVolume, Digest: DigestOf(volumes[0].Row)}
	if err := v.Store.PutArchiveEntry(ctx, entry); err != nil {
		return err
	}
	release, err := v.reserveRoomToFetch(ctx, m.Disk)
	if err != nil {
		return err
	}
	defer release()
	v.Log.Info("fetching a volume from the archive", "volume", id, "copied", m.At, "bytes", m.Disk.Allocated())
	if err := v.fetchDisk(ctx, id, m.Disk); err != nil {
		return err
	}
	modified, err := v.Disks.Modified(id)
	if err != nil {
		return err
	}
	entry.Files = VolumeVersion(modified)
	return v.Store.PutArchiveEntry(ctx, entry)
}
