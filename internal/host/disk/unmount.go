package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// busyTimeout is how long an unmount waits for a process that is using the mount briefly.
const busyTimeout = 500 * time.Millisecond

// Unmount flushes the image and returns once the kernel has let go of it. The guest's processes
// must be gone. It may be called again.
func (m *Mount) Unmount() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unmounted {
		return nil
	}
	if m.overlay {
		if err := unmount(m.Path()); err != nil {
			return err
		}
	}
	if err := unmount(m.imageDir()); err != nil {
		return err
	}
	m.unmounted = true
	removePoints(m.dir)
	if err := awaitUnused(m.store.Path(m.name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("release disk %s: %w", m.name, err)
	}
	return nil
}

// removePoints also detaches the copies that other mount namespaces have of the mounts, which would
// keep the image busy. Directories that are in use or not empty stay.
func removePoints(dir string) {
	for _, point := range []string{overlayPoint, imagePoint, ""} {
		_ = unix.Rmdir(filepath.Join(dir, point))
	}
}

// unmount accepts a path where nothing is mounted. A mount that stays busy is detached, and ends
// with its last user; the image's lock holds until then.
func unmount(point string) error {
	err := retry(context.Background(), busyTimeout, unix.EBUSY, func() error { return unix.Unmount(point, unix.UMOUNT_NOFOLLOW) })
	if errors.Is(err, unix.EBUSY) {
		err = unix.Unmount(point, unix.UMOUNT_NOFOLLOW|unix.MNT_DETACH)
	}
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmount %s: %w", point, err)
	}
	return nil
}

// UnmountAllUnder removes every mount at or beneath dir, for cleaning up after a crash.
func (s *Store) UnmountAllUnder(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return fmt.Errorf("list mounts: %w", err)
	}
	// An image that is unmounted while frozen stays attached for good.
	for _, mount := range mounts {
		if mount.FSType == "ext4" && strings.HasPrefix(mount.Source, "/dev/loop") && filepath.Base(mount.Mountpoint) == imagePoint {
			err = errors.Join(err, thaw(mount.Mountpoint))
		}
	}
	slices.SortStableFunc(mounts, func(a, b *mountinfo.Info) int { return strings.Compare(a.Mountpoint, b.Mountpoint) })
	for _, mount := range slices.Backward(mounts) {
		err = errors.Join(err, unmount(mount.Mountpoint))
		if mount.Mountpoint != dir {
			_ = os.Remove(mount.Mountpoint) // As in removePoints.
		}
	}
	return err
}
