package layer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// UpperDir is where Overlay leaves the new layer within its work directory.
const UpperDir = "upper"

const mountPoint = "merged"

// Overlay shows layers, given lowest first, as one tree. What is written to it becomes the layer
// work/UpperDir, which is complete once the tree is closed. work must be empty.
//
// The mount is detached as soon as it is open, so it ends with the Tree or with the server.
func Overlay(layerDirs []string, work string) (*Tree, error) {
	upper, scratch, point := filepath.Join(work, UpperDir), filepath.Join(work, "scratch"), filepath.Join(work, mountPoint)
	err := errors.Join(os.Mkdir(upper, 0o700), os.Chmod(upper, dirMode), os.Mkdir(scratch, 0o700), os.Mkdir(point, 0o700))
	if err != nil {
		return nil, err
	}
	dirs := append(slices.Clone(layerDirs), scratch, upper)
	slices.Reverse(dirs)
	paths := make([]string, len(dirs))
	for i, dir := range dirs {
		file, err := os.Open(dir)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		paths[i] = within(file, "")
	}
	// Without "volatile", every unmount would sync the whole file system. A new layer is synced before it is recorded.
	options := fmt.Sprintf("redirect_dir=on,xino=on,index=off,metacopy=off,volatile,upperdir=%s,workdir=%s,lowerdir=%s",
		paths[0], paths[1], strings.Join(paths[2:], ":"))
	if err := unix.Mount("torpor", point, "overlay", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|unix.MS_NOATIME, options); err != nil {
		return nil, fmt.Errorf("mount layers (the data directory must be on a file system such as ext4 or XFS): %w", err)
	}
	tree, err := Open(point)
	return tree, errors.Join(err, unix.Unmount(point, unix.MNT_DETACH))
}

// RemoveWork deletes a work directory, also one whose server died between mounting and detaching.
func RemoveWork(work string) error {
	_ = unix.Unmount(filepath.Join(work, mountPoint), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	return os.RemoveAll(work)
}
