package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	minXFSSize = 64 << 30
	maxXFSSize = 15 << 40 // ext4 allows no file of 16 TiB
	// nouuid lets a copy of a data directory be served beside the original.
	xfsOptions = "discard,nouuid"
	// reclaimDelay gathers a burst of removals into one pass.
	reclaimDelay = time.Second
)

// laterXFSFeatures turns off, oldest first, the features that Linux 5.10 lacks and that mkfs.xfs may
// choose. In a container, mkfs is often newer than the kernel.
var laterXFSFeatures = [][]string{{"-i", "nrext64=0"}, {"-i", "exchange=0"}, {"-n", "parent=0"}, {"-m", "metadir=0"}}

// xfsFile is a sparse XFS file system in a file, which gives reflinks to a host that has none.
// Messages call it the disk pool.
type xfsFile struct {
	file string
	dir  string

	mu      sync.Mutex // held while the XFS file is grown, trimmed or closed
	closed  bool
	reclaim *time.Timer
}

func openXFSFile(ctx context.Context, file, dir string) (*xfsFile, error) {
	x := &xfsFile{file: file, dir: dir}
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
		if err := x.format(ctx); err != nil {
			return nil, err
		}
	}
	if _, err := loopBehind(dir, file); err != nil {
		if errors.Is(err, unix.EIO) {
			// XFS has shut down after a failed write. Mounting it anew replays its log.
			_ = unix.Unmount(dir, unix.MNT_DETACH)
		}
		if err := x.mount(ctx); err != nil {
			return nil, err
		}
	}
	// A crash may have lost discards, so the first pass is due at once.
	x.reclaim = time.AfterFunc(reclaimDelay, func() { _ = x.trim() })
	if err := errors.Join(os.Chmod(dir, 0o700), x.grow()); err != nil { //nolint:gosec // A directory.
		return nil, errors.Join(err, x.close())
	}
	return x, nil
}

// wantedSize is well above the size of the host's file system, so that the host's own free space is the only limit.
func (x *xfsFile) wantedSize() (int64, error) {
	host, err := SpaceOf(filepath.Dir(x.file))
	return min(max(2*host.Total, minXFSSize), maxXFSSize) >> 30 << 30, err
}

func (x *xfsFile) format(ctx context.Context) error {
	size, err := x.wantedSize()
	if err != nil {
		return err
	}
	return publish(x.file, func(file *os.File) error {
		if err := file.Truncate(size); err != nil {
			return err
		}
		layout := []string{"-q", "-K", "-L", formatLabel, "-m", "crc=1,reflink=1,rmapbt=0", "-b", "size=4096", "-s", "size=4096", "-l", "size=64m"}
		// An older mkfs does not know the last of the later features.
		for off := laterXFSFeatures; ; off = off[:len(off)-1] {
			err := runOn(ctx, file, "mkfs.xfs", slices.Concat(layout, slices.Concat(off...))...)
			if err == nil || len(off) == 0 || !strings.Contains(err.Error(), "unknown option") {
				return err
			}
		}
	})
}

// hasLaterXFSFeatures reports whether a superblock has features with which Linux 5.10 cannot mount it.
func hasLaterXFSFeatures(file *os.File) bool {
	const incompatibleOffset, known = 216, 0x1f
	var head [incompatibleOffset + 4]byte
	_, err := file.ReadAt(head[:], 0)
	return err == nil && string(head[:4]) == "XFSB" && binary.BigEndian.Uint32(head[incompatibleOffset:])&^known != 0
}

func (x *xfsFile) mount(ctx context.Context) error {
	backing, err := openLocked(ctx, x.file, unix.LOCK_EX)
	if errors.Is(err, errInUse) {
		return fmt.Errorf("%s is mounted in another mount namespace: start the server in the namespace "+
			"where it last ran, or end the sandboxes that it left there", x.file)
	} else if err != nil {
		return err
	}
	defer release(backing)
	device, err := attach(ctx, backing)
	if err != nil {
		return err
	}
	defer release(device)
	err = unix.Mount(device.Name(), x.dir, "xfs", mountFlags|unix.MS_NOEXEC, xfsOptions)
	switch {
	case errors.Is(err, unix.ENODEV):
		return errors.New("the kernel has no XFS: install its xfs module, or keep the data directory on Btrfs")
	case errors.Is(err, unix.EINVAL) && hasLaterXFSFeatures(backing):
		return fmt.Errorf("%s cannot be mounted (%w), and has features of a later Linux: see dmesg, and upgrade the kernel. "+
			"If no server has ever started on this directory, remove the file instead", x.file, err)
	case isCorruption(err):
		return fmt.Errorf("%s cannot be mounted (%w) and has been kept: see dmesg, make sure that the disk is not full, "+
			"then copy the file and repair it with `xfs_repair -f`", x.file, err)
	}
	return err
}

// grow follows the host's file system when that has been enlarged.
func (x *xfsFile) grow() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	wanted, wantedErr := x.wantedSize()
	current, currentErr := SpaceOf(x.dir)
	if err := errors.Join(wantedErr, currentErr); err != nil || x.closed || current.Total >= wanted/4*3 {
		return err
	}
	name, err := loopBehind(x.dir, x.file)
	if err != nil {
		return err
	}
	info, err := os.Stat(x.file)
	if err != nil {
		return err
	}
	size := max(wanted, info.Size())
	// The file must be durably large before the file system says that it is.
	if err := errors.Join(os.Truncate(x.file, size), withFD(x.file, unix.Fsync)); err != nil {
		return err
	}
	if err := withFD("/dev/"+name, func(fd int) error { return unix.IoctlSetInt(fd, unix.LOOP_SET_CAPACITY, 0) }); err != nil {
		return err
	}
	request := struct {
		blocks       int64
		inodePercent uint32
	}{size / blockSize, 5}
	return ioctlOn(x.dir, ioctlGrowXFS, unsafe.Pointer(&request)) //nolint:gosec // The kernel's xfs_growfs_data.
}

func (x *xfsFile) reclaimSoon() { x.reclaim.Reset(reclaimDelay) }

// trim gives the XFS file's free blocks back to the host now. Left alone, XFS takes half a minute.
func (x *xfsFile) trim() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed {
		return nil
	}
	return trim(x.dir)
}

func (x *xfsFile) close() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.reclaim.Stop()
	if x.closed {
		return nil
	}
	x.closed = true
	// A process that is being forked holds copies of the server's open files for a moment.
	err := retry(context.Background(), busyTimeout, unix.EBUSY, func() error { return unix.Unmount(x.dir, 0) })
	if errors.Is(err, unix.EBUSY) {
		return nil // Images are mounted, and the next server adopts the XFS file.
	} else if err != nil {
		return fmt.Errorf("unmount disk pool: %w", err)
	}
	// Removing the mount point detaches the copies that other mount namespaces have of the mount.
	_ = os.Remove(x.dir)
	return nil
}

// Requests that x/sys does not name. They are the same on amd64 and arm64.
const (
	ioctlFreeze  = 0xc0045877 // FIFREEZE
	ioctlThaw    = 0xc0045878 // FITHAW
	ioctlTrim    = 0xc0185879 // FITRIM
	ioctlGrowXFS = 0x4010586e // XFS_IOC_FSGROWFSDATA
)

func ioctlOn(path string, request uintptr, argument unsafe.Pointer) error {
	return withFD(path, func(fd int) error {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument)); errno != 0 {
			return errno
		}
		return nil
	})
}

// trim commits what a file system has freed, and punches it out of the file beneath.
func trim(dir string) error {
	if err := withFD(dir, unix.Syncfs); err != nil {
		return err
	}
	whole := struct{ start, length, minimum uint64 }{length: math.MaxInt64}
	return ioctlOn(dir, ioctlTrim, unsafe.Pointer(&whole)) //nolint:gosec // The kernel's fstrim_range.
}
