package disk

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Space is the room on a file system, in bytes.
type Space struct {
	Free  int64
	Total int64
}

// SpaceOf measures the file system that holds dir.
func SpaceOf(dir string) (Space, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return Space{}, fmt.Errorf("measure %s: %w", dir, err)
	}
	return Space{Free: int64(stat.Bavail) * stat.Bsize, Total: int64(stat.Blocks) * stat.Bsize}, nil //nolint:gosec // Far below 8 EiB.
}

// Space returns the room left for images: the lesser of their own file system's and that of the
// data directory, which holds the XFS file and the memory images.
func (s *Store) Space() (Space, error) {
	images, imagesErr := SpaceOf(s.dir)
	host, hostErr := SpaceOf(filepath.Dir(s.dir))
	if err := errors.Join(imagesErr, hostErr); err != nil {
		return Space{}, err
	}
	if s.xfs != nil && images.Free < host.Free {
		// If the XFS file cannot grow, the figures below say how much room there really is.
		_ = s.xfs.grow()
	}
	return Space{Free: min(images.Free, host.Free), Total: min(images.Total, host.Total)}, nil
}

// Reclaim returns the space of removed images to the host now, not within a few seconds.
func (s *Store) Reclaim() error {
	if s.xfs == nil {
		return nil
	}
	return s.xfs.trim()
}
