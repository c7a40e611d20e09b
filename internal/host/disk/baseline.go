package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A baseline is a clone of an image as that was when it was last copied elsewhere. Nothing ever writes to it, so
// Changes can compare a later clone with it. It takes only the space of what has been overwritten since.
// An image has at most one, whose label says which copy it equals, and which goes when the image does.
// Losing one costs only time.
const baselineFolder = ".baselines"

func (s *Store) baselineDir(name string) string {
	return filepath.Join(s.dir, baselineFolder, filepath.Base(s.Path(name)))
}

// KeepBaseline makes an image's baseline from a clone of it that does not change, in place of any other.
func (s *Store) KeepBaseline(name, label string, clone *os.File) error {
	if !tellsChanges(clone) {
		return nil
	}
	dir := s.baselineDir(name)
	if err := errors.Join(s.RemoveBaseline(name), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	err := publish(filepath.Join(dir, label), func(file *os.File) error { return reflink(file, clone) })
	if _, gone := os.Stat(s.Path(name)); gone != nil { // Remove may have come first.
		return s.RemoveBaseline(name)
	}
	return err
}

// OpenBaseline fails unless the image has a baseline with that label.
func (s *Store) OpenBaseline(name, label string) (*os.File, error) {
	return os.Open(filepath.Join(s.baselineDir(name), label))
}

// RemoveBaseline is no error if the image has none.
func (s *Store) RemoveBaseline(name string) error { return s.removeBaselineDir(s.baselineDir(name)) }

func (s *Store) removeBaselineDir(dir string) error {
	err := os.RemoveAll(dir)
	if errors.Is(err, unix.ENOTEMPTY) {
		return nil // KeepBaseline has just added one.
	}
	return err
}

// TrimBaselines removes the baselines that alone hold at least so many bytes, and those whose image is gone.
func (s *Store) TrimBaselines(atLeast int64) error {
	removed := false
	top := filepath.Join(s.dir, baselineFolder)
	images, err := os.ReadDir(top)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, image := range images {
		dir := filepath.Join(top, image.Name())
		if _, gone := os.Stat(filepath.Join(s.dir, image.Name())); gone != nil || holdsAlone(dir, atLeast) {
			removed, err = true, errors.Join(err, s.removeBaselineDir(dir))
		}
	}
	if removed {
		err = errors.Join(err, s.Reclaim())
	}
	return err
}

func holdsAlone(dir string, bytes int64) bool {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if info, err := os.Stat(path); err == nil && info.Size() >= bytes && unsharedBytes(path) >= bytes {
			return true
		}
	}
	return false
}
