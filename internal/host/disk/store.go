// Package disk keeps sandboxes' files in sparse ext4 images, copies those by reflink, and mounts them.
//
// An image is never mounted twice. Whoever mounts one takes an exclusive flock on it and hands that
// open file to the loop device, so the lock lasts exactly as long as the kernel uses the image,
// whatever becomes of the server and in whichever mount namespace the mount lives.
package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"torpor/internal/base/durable"
	"torpor/internal/host/datadir"
	"torpor/internal/sandbox"
)

const imageSuffix = ".ext4"

var validName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}$`)

// Store is a flat name space of images. It is safe for concurrent use. No method replaces an
// image: a name that is taken gives sandbox.Conflict, which also matches fs.ErrExist.
type Store struct {
	dir string
	xfs *xfsFile // nil where the data directory can reflink by itself

	blankMu sync.Mutex // held while a blank image is made or dropped
}

// Open prepares the images' directory. Where the file system cannot reflink, it mounts the XFS file
// there, or adopts the mount that an earlier server left.
func Open(ctx context.Context, data datadir.Dir) (*Store, error) {
	s := &Store{dir: data.Join("disks")}
	if err := os.MkdirAll(s.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("open disks: %w", err)
	}
	xfsPath := data.Join("disks.xfs")
	if _, err := os.Stat(xfsPath); errors.Is(err, fs.ErrNotExist) {
		if CanReflink(s.dir) {
			return s, nil
		}
		if names, _ := s.List(); len(names) > 0 {
			return nil, fmt.Errorf("%s holds disk images but cannot reflink them: "+
				"move the data directory back to XFS or Btrfs, or free some space there", s.dir)
		}
	}
	var err error
	if s.xfs, err = openXFSFile(ctx, xfsPath, s.dir); err != nil {
		return nil, fmt.Errorf("open disk pool: %w", err)
	}
	return s, nil
}

// Close unmounts the XFS file, unless images in it are still mounted.
func (s *Store) Close() error {
	if s.xfs == nil {
		return nil
	}
	return s.xfs.close()
}

// Path returns the file of an image. It may be read while the image is not mounted.
func (s *Store) Path(name string) string {
	return filepath.Join(s.dir, filepath.Base(name+imageSuffix))
}

// List returns the names of all images.
func (s *Store) List() ([]string, error) {
	entries, err := os.ReadDir(s.dir)
	var names []string
	for _, entry := range entries {
		if name, isImage := strings.CutSuffix(entry.Name(), imageSuffix); isImage {
			names = append(names, name)
		}
	}
	return names, err
}

// Allocated returns the bytes that an image occupies, counting those it shares with its clones.
func (s *Store) Allocated(name string) (int64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(s.Path(name), &stat); err != nil {
		return 0, fmt.Errorf("measure disk %s: %w", name, err)
	}
	return stat.Blocks * 512, nil
}

// Import makes an image from what fill writes to an empty file. It appears whole or not at all.
func (s *Store) Import(ctx context.Context, name string, fill func(*os.File) error) error {
	if !validName.MatchString(name) {
		return sandbox.Errorf(sandbox.Invalid, "%q cannot name a disk", name)
	}
	err := publish(s.Path(name), func(file *os.File) error {
		if err := fill(file); err != nil {
			return err
		}
		return ctx.Err()
	})
	switch {
	case errors.Is(err, unix.EEXIST):
		return fmt.Errorf("%w: %w", sandbox.Errorf(sandbox.Conflict, "disk %s already exists", name), fs.ErrExist)
	case errors.Is(err, unix.ENOSPC):
		return sandbox.Errorf(sandbox.NoSpace, "the host's disk is full: free some space and try again")
	case err != nil:
		return fmt.Errorf("write disk %s: %w", name, err)
	}
	return nil
}

// Clone copies an image that is not mounted. The copy shares its blocks.
func (s *Store) Clone(from, to string) error {
	source, err := s.lock(context.Background(), from, unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer release(source)
	return s.Import(context.Background(), to, func(file *os.File) error { return reflink(file, source) })
}

// Remove deletes an image that is not mounted. It is no error if there is none.
func (s *Store) Remove(name string) error {
	image, err := s.lock(context.Background(), name, unix.LOCK_SH)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	err = os.Remove(s.Path(name))
	release(image)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove disk: %w", err)
	}
	err = s.RemoveBaseline(name)
	if s.xfs != nil {
		s.xfs.reclaimSoon()
	}
	return errors.Join(err, durable.Sync(s.dir))
}

// lock opens an image and takes its flock. A missing image is sandbox.Damaged and fs.ErrNotExist.
func (s *Store) lock(ctx context.Context, name string, how int) (*os.File, error) {
	image, err := openLocked(ctx, s.Path(name), how)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, sandbox.Errorf(sandbox.Damaged, "the disk image %s is missing: %w", name, err)
	case errors.Is(err, errInUse):
		return nil, sandbox.Errorf(sandbox.Conflict, "disk %s is still mounted, perhaps in another mount namespace", name)
	}
	return image, err
}
