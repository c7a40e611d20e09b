package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A baseline is the clone of an image that was last copied elsewhere. Nothing ever writes to it, so
// Changes can compare a later clone with it. It takes only the space of what has been overwritten since.
// Each owner has at most one, whose label says which copy it equals.
const baselineFolder = ".baselines"

func (s *Store) baselineDir(owner string) string {
	return filepath.Join(s.dir, baselineFolder, filepath.Base(owner))
}

// KeepBaseline makes a clone from OpenCopy the owner's baseline, in place of any other.
func (s *Store) KeepBaseline(owner, label string, clone *os.File) error {
	dir := s.baselineDir(owner)
	if err := errors.Join(clone.Sync(), os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	return unix.Linkat(unix.AT_FDCWD, fdPath(clone), unix.AT_FDCWD, filepath.Join(dir, label), unix.AT_SYMLINK_FOLLOW)
}

// OpenBaseline fails unless the owner has a baseline with that label.
func (s *Store) OpenBaseline(owner, label string) (*os.File, error) {
	return os.Open(filepath.Join(s.baselineDir(owner), label))
}

// BaselineBytes returns the space that removing the owner's baseline would free.
func (s *Store) BaselineBytes(owner string) (bytes int64) {
	entries, _ := os.ReadDir(s.baselineDir(owner))
	for _, entry := range entries {
		bytes += unsharedBytes(filepath.Join(s.baselineDir(owner), entry.Name()))
	}
	return bytes
}

// RemoveBaseline is no error if the owner has none.
func (s *Store) RemoveBaseline(owner string) error {
	if s.xfs != nil {
		defer s.xfs.reclaimSoon()
	}
	return os.RemoveAll(s.baselineDir(owner))
}

// RemoveBaselines removes those of the unwanted owners.
func (s *Store) RemoveBaselines(unwanted func(owner string) bool) error {
	entries, err := os.ReadDir(filepath.Join(s.dir, baselineFolder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if unwanted(entry.Name()) {
			err = errors.Join(err, s.RemoveBaseline(entry.Name()))
		}
	}
	return err
}
