package archive

import (
	"context"
	"os"

	"torpor/internal/archive/chunk"
	"torpor/internal/host/disk"
)

// ChangesSince returns the chunks in which a clone may differ from a stored copy of the disk with that name, and
// reads no data. It returns nil unless that disk's baseline is of just that copy.
func (v *Vault) ChangesSince(name string, stored chunk.File, clone *os.File) chunk.Changes {
	baseline, err := v.Disks.OpenBaseline(name, DigestOf(stored))
	if err != nil {
		return nil
	}
	defer baseline.Close()
	changes := chunk.Changes{}
	if disk.Changes(baseline, clone, changes.Add) != nil {
		return nil
	}
	return changes
}

// KeepBaseline remembers that a clone of the disk with that name equals a stored copy, for ChangesSince.
func (v *Vault) KeepBaseline(name string, stored chunk.File, clone *os.File) {
	if err := v.Disks.KeepBaseline(name, DigestOf(stored), clone); err != nil {
		v.Log.Warn("the next copy of a disk will read all of it", "disk", name, "error", err)
	}
}

func (v *Vault) fetchDisk(ctx context.Context, name string, stored chunk.File) error {
	if err := v.Disks.Import(ctx, name, func(image *os.File) error { return v.Chunks.GetFile(ctx, stored, image) }); err != nil {
		return err
	}
	if clone, err := v.Disks.OpenClone(name); err == nil {
		defer clone.Close()
		v.KeepBaseline(name, stored, clone)
	}
	return nil
}
