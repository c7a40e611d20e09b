package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"torpor/internal/base/durable"
)

// overlayfs makes and removes a few files each time it is mounted. Without room for them it fails,
// or comes up read-only. So a root disk holds some room back from its guest, as empty directories
// outside the guest's tree, and frees them for the length of the mount.
const (
	headroomDir = "headroom"
	// headroomUnits counts both inodes and blocks, since an empty directory takes one of each.
	headroomUnits = 6

	// paddingFile takes up the blocks that an enlarged image has gained, so that its quota stays.
	paddingFile = "padding"
	// Inodes come only with a new block group, which must be large enough for its own tables.
	groupBytes    = 8 * blockSize * blockSize
	newGroupBytes = 16 << 20
)

// fullError means that an image has no room for overlayfs, and no headroom to free.
type fullError struct{ freeBytes int64 }

func (fullError) Error() string { return "the disk is too full to be mounted" }

// withHeadroom runs the mount of the overlay, and frees the headroom meanwhile if the image is full.
func (m *Mount) withHeadroom(mountOverlay func() error) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(m.imageDir(), &stat); err != nil {
		return err
	}
	if stat.Ffree >= headroomUnits && stat.Bavail >= headroomUnits {
		// An image that is in use gets no headroom: a restore may need its free room for the deleted files
		// in a memory image.
		if _, err := os.Lstat(m.Upper()); errors.Is(err, fs.ErrNotExist) {
			return errors.Join(m.makeHeadroom(), mountOverlay())
		}
		return mountOverlay()
	}

	dir := filepath.Join(m.imageDir(), headroomDir)
	_, missing := os.Lstat(dir)
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	err := mountOverlay()
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EROFS) {
		return fullError{freeBytes: int64(stat.Bavail) * blockSize} //nolint:gosec // Far below 8 EiB.
	}
	if missing == nil {
		_ = m.makeHeadroom() // An image that has too little is enlarged when it needs more.
	}
	return err
}

func (m *Mount) makeHeadroom() error {
	for i := 1; i < headroomUnits; i++ {
		if err := os.MkdirAll(filepath.Join(m.imageDir(), headroomDir, strconv.Itoa(i)), 0o700); err != nil {
			return err
		}
	}
	return nil
}

// enlarge adds a block group to an image that is not mounted. That is the only way to find room in
// a full image without removing a guest's file. The work is done on a clone, since resize2fs does
// not survive a crash.
func (s *Store) enlarge(ctx context.Context, name string) error {
	image, err := s.lock(ctx, name, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer release(image)
	info, err := image.Stat()
	if err != nil {
		return err
	}
	groups := (info.Size() + groupBytes - 1) / groupBytes
	enlarged := s.enlargedPath(name)
	if err := os.RemoveAll(enlarged); err != nil {
		return err
	}
	err = publish(enlarged, func(clone *os.File) error {
		if err := errors.Join(reflink(clone, image), clone.Truncate(groups*groupBytes+newGroupBytes)); err != nil {
			return err
		}
		return runOn(ctx, clone, "resize2fs", "-f")
	})
	if err != nil {
		return fmt.Errorf("enlarge a full disk: %w", err)
	}
	if err := os.Rename(enlarged, image.Name()); err != nil {
		return err
	}
	return durable.Sync(s.dir)
}

// enlargedPath is where an enlarged image waits for the instant before it replaces the original.
func (s *Store) enlargedPath(name string) string { return s.Path(name) + ".enlarged" }

// withholdGain takes back the room that enlarge added: some as headroom, and the rest as padding.
func (m *Mount) withholdGain(freeBefore int64) error {
	if err := m.makeHeadroom(); err != nil {
		return err
	}
	padding, err := os.OpenFile(filepath.Join(m.imageDir(), paddingFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer release(padding)
	info, statErr := padding.Stat()
	space, spaceErr := m.Space()
	if err := errors.Join(statErr, spaceErr); err != nil {
		return err
	}
	// The file's own map of its blocks needs a little room too.
	gain := space.Free - freeBefore - headroomUnits*blockSize
	return unix.Fallocate(int(padding.Fd()), 0, info.Size(), gain)
}
