package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
)

// MaxLayers is how many layers fit in the one page of options that mount(2) takes.
const MaxLayers = 180

// The mount points within a Mount's directory.
const (
	imagePoint   = "image"
	overlayPoint = "root"
)

// Mount is a mounted image. It is safe for concurrent use.
type Mount struct {
	store   *Store
	name    string
	dir     string
	device  string
	overlay bool

	mu        sync.Mutex // held while the image is frozen, flushed or being unmounted
	unmounted bool
}

// MountRoot mounts an image as the writable layer over a template's layers, given lowest first.
// Its mount points are made in dir, which only root may enter.
func (s *Store) MountRoot(ctx context.Context, name string, layerDirs []string, dir string) (*Mount, error) {
	if len(layerDirs) == 0 || len(layerDirs) > MaxLayers {
		return nil, sandbox.Errorf(sandbox.Invalid, "a template must have between 1 and %d layers, not %d", MaxLayers, len(layerDirs))
	}
	m := &Mount{store: s, name: name, dir: dir, overlay: true}
	mountOverlay := func() error { return m.mountOverlay(layerDirs) }
	mounted, err := m.mount(ctx, func() error { return m.withHeadroom(mountOverlay) })
	full, isFull := errors.AsType[fullError](err)
	if !isFull {
		return mounted, err
	}
	if err := s.enlarge(ctx, name); err != nil {
		return nil, fmt.Errorf("mount disk: %w", err)
	}
	m = &Mount{store: s, name: name, dir: dir, overlay: true}
	return m.mount(ctx, func() error { return errors.Join(mountOverlay(), m.withholdGain(full.freeBytes)) })
}

// MountPlain mounts an image by itself. A new image's tree is empty and belongs to root.
func (s *Store) MountPlain(ctx context.Context, name, dir string) (*Mount, error) {
	m := &Mount{store: s, name: name, dir: dir}
	return m.mount(ctx, func() error { return ensureDir(m.Path()) })
}

func (m *Mount) mount(ctx context.Context, finish func() error) (*Mount, error) {
	if err := m.mountImage(ctx); err != nil {
		removePoints(m.dir)
		return nil, fmt.Errorf("mount disk: %w", err)
	}
	if err := finish(); err != nil {
		if errors.Is(err, unix.EUCLEAN) || errors.Is(err, unix.EBADMSG) {
			err = damaged(m.store.Path(m.name), err)
		}
		return nil, fmt.Errorf("mount disk: %w", errors.Join(err, m.Unmount()))
	}
	return m, nil
}

func (m *Mount) mountImage(ctx context.Context) error {
	image, err := m.store.lock(ctx, m.name, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer release(image)
	if err := m.store.ensureSound(ctx, image); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(m.imageDir(), 0o700), os.Chmod(m.dir, 0o700)); err != nil { //nolint:gosec // A directory.
		return err
	}
	device, err := attach(ctx, image)
	if err != nil {
		return err
	}
	defer release(device)
	m.device = filepath.Base(device.Name())
	err = unix.Mount(device.Name(), m.imageDir(), "ext4", mountFlags, ext4Options)
	if isCorruption(err) {
		return damaged(image.Name(), err)
	}
	return err
}

// isCorruption reports whether mount(2) has rejected the contents of a device.
func isCorruption(err error) bool {
	return errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EUCLEAN) || errors.Is(err, unix.EBADMSG) || errors.Is(err, unix.EIO)
}

func (m *Mount) mountOverlay(layerDirs []string) error {
	work := filepath.Join(m.imageDir(), workDir)
	if err := errors.Join(ensureDir(m.Upper()), ensureDir(work), ensureDir(m.Path())); err != nil {
		return err
	}
	dirs := []string{m.Upper(), work}
	for _, layer := range slices.Backward(layerDirs) {
		// overlayfs refuses a layer twice, and the higher of the two hides the lower anyway.
		if !slices.Contains(dirs, layer) {
			dirs = append(dirs, layer)
		}
	}
	// Naming directories by descriptor keeps the options short and free of commas and colons.
	var paths []string
	for _, dir := range dirs {
		file, err := os.Open(dir)
		if err != nil {
			return err
		}
		defer release(file)
		paths = append(paths, fdPath(file))
	}
	options := fmt.Sprintf("%s,upperdir=%s,workdir=%s,lowerdir=%s", overlayOptions, paths[0], paths[1], strings.Join(paths[2:], ":"))
	if err := unix.Mount("torpor", m.Path(), "overlay", mountFlags, options); err != nil {
		return fmt.Errorf("overlay: %w", err)
	}
	// overlayfs falls back to a read-only mount when it cannot make its work directory.
	if err := unix.Access(m.Path(), unix.W_OK); err != nil {
		return fmt.Errorf("overlay: %w", err)
	}
	return m.clearMountPoints()
}

// ensureDir makes a directory that a guest's users can enter, whatever the server's umask.
func ensureDir(path string) error {
	if err := os.Mkdir(path, 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.Chmod(path, 0o755) //nolint:gosec // The Mount's own directory keeps the host's users out.
}

// AdoptMount takes over what an earlier server mounted in dir, and thaws it if that server died
// while copying it. The error wraps fs.ErrNotExist if the mount is not there, or not whole.
func (s *Store) AdoptMount(name, dir string) (*Mount, error) {
	m := &Mount{store: s, name: name, dir: dir}
	var err error
	if m.device, err = loopBehind(m.imageDir(), s.Path(name)); err != nil {
		return nil, fmt.Errorf("adopt disk: %w", err)
	}
	if err := thaw(m.imageDir()); err != nil {
		return nil, fmt.Errorf("adopt disk: %w", err)
	}
	var stat unix.Statfs_t
	m.overlay = unix.Statfs(filepath.Join(dir, overlayPoint), &stat) == nil && stat.Type == unix.OVERLAYFS_SUPER_MAGIC
	if _, err := os.Stat(m.Path()); err != nil {
		return nil, fmt.Errorf("adopt disk: %w", err)
	}
	return m, nil
}

func (m *Mount) imageDir() string { return filepath.Join(m.dir, imagePoint) }

// Path returns the tree to show the guest.
func (m *Mount) Path() string {
	if m.overlay {
		return RootPath(m.dir)
	}
	return PlainPath(m.dir)
}

// RootPath is the Path of what MountRoot mounts in dir.
func RootPath(dir string) string { return filepath.Join(dir, overlayPoint) }

// PlainPath is the Path of what MountPlain mounts in dir.
func PlainPath(dir string) string { return filepath.Join(dir, imagePoint, dataDir) }

// Upper returns the overlay's upper directory: all that the guest changed in its template.
func (m *Mount) Upper() string { return filepath.Join(m.imageDir(), upperDir) }

// whileMounted keeps an action from reaching whatever lies beneath the mount point.
func (m *Mount) whileMounted(what string, action func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unmounted {
		return fmt.Errorf("%s disk: %w", what, fs.ErrClosed)
	}
	if err := action(); err != nil {
		return fmt.Errorf("%s disk: %w", what, err)
	}
	return nil
}

// Sync makes all that was written so far durable.
func (m *Mount) Sync() error {
	return m.whileMounted("sync", func() error { return withFD(m.imageDir(), unix.Syncfs) })
}

// Trim returns the space of deleted files to the host now, not within a few seconds.
func (m *Mount) Trim() error {
	return m.whileMounted("trim", func() error { return trim(m.imageDir()) })
}

// CloneTo copies the image as it is at this instant. Writers wait only while the blocks are shared.
func (m *Mount) CloneTo(name string) error {
	return m.whileMounted("clone", func() error {
		source, err := os.Open(m.store.Path(m.name))
		if err != nil {
			return err
		}
		defer release(source)
		return m.store.Import(context.Background(), name, func(file *os.File) error {
			if err := ioctlOn(m.imageDir(), ioctlFreeze, nil); err != nil {
				return fmt.Errorf("freeze: %w", err)
			}
			return errors.Join(reflink(file, source), thaw(m.imageDir()))
		})
	})
}

// OpenClone syncs the image, and returns a copy of it as a loss of power would then leave it. The copy vanishes
// when it is closed. For as long as the files are as in the copy, Written gives written after a Sync.
//
// It does not freeze the image. It runs all the time, and a container that is killed during a freeze
// leaves the image attached, and its writers waiting, for good.
func (m *Mount) OpenClone() (clone *os.File, written int64, err error) {
	err = m.whileMounted("clone", func() error {
		source, err := os.Open(m.store.Path(m.name))
		if err != nil {
			return err
		}
		defer release(source)
		if err := withFD(m.imageDir(), unix.Syncfs); err != nil {
			return err
		}
		written, _ = m.Written()
		clone, err = m.store.namelessClone(source)
		return err
	})
	return clone, written, err
}

// thaw does nothing to a file system that is not frozen.
func thaw(dir string) error {
	if err := ioctlOn(dir, ioctlThaw, nil); err != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("thaw: %w", err)
	}
	return nil
}

// Written returns the bytes that have reached the image since it was mounted. Writes count once
// they are flushed, so call Sync first to learn whether anything has changed. CloneTo adds a few.
func (m *Mount) Written() (int64, error) {
	text, err := os.ReadFile("/sys/fs/ext4/" + m.device + "/session_write_kbytes")
	if err != nil {
		return 0, err
	}
	kibibytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return kibibytes << 10, err
}

// Space returns the room within the image. Writes count at once, before they are flushed.
func (m *Mount) Space() (Space, error) { return SpaceOf(m.imageDir()) }
