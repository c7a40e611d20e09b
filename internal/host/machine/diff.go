package machine

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"torpor/internal/host/disk"
	"torpor/internal/host/treediff"
	"torpor/internal/sandbox"
)

// Files are a disk and the image beneath it.
type Files struct {
	Disk  string
	Image sandbox.Image
}

// Diff lists how after differs from before. It mounts both disks, so they must be copies that nothing else uses.
func (h *Host) Diff(ctx context.Context, before, after Files, options treediff.Options) (_ treediff.Result, err error) {
	// The mounts lie where a guest's would, so that Sweep removes them after a crash.
	instance := sandbox.NewID("diff")
	var mounts []*disk.Mount
	defer func() {
		for _, mount := range mounts {
			err = errors.Join(err, mount.Unmount())
		}
		err = errors.Join(err, h.removeInstance(instance))
	}()
	var trees []treediff.Tree
	for _, files := range []Files{before, after} {
		mount, err := h.Disks.MountRoot(ctx, files.Disk, h.layerDirs(files.Image), filepath.Join(h.instanceDir(instance), files.Disk))
		if err != nil {
			return treediff.Result{}, err
		}
		mounts, trees = append(mounts, mount), append(trees, treediff.Tree{Root: mount.Path(), Upper: mount.Upper()})
	}
	options.SameLayers = slices.Equal(before.Image.Layers, after.Image.Layers)
	return treediff.Compare(ctx, trees[0], trees[1], options)
}
