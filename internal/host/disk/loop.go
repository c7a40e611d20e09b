package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// attachMu keeps this process's mounts from all choosing the same free device.
var attachMu sync.Mutex

// attach returns a loop device over the file. The device detaches by itself once it is neither
// open nor mounted, so a crash at any point leaks nothing.
func attach(ctx context.Context, backing *os.File) (*os.File, error) {
	// Direct I/O keeps the host from caching each block twice.
	config := unix.LoopConfig{
		Fd:   uint32(backing.Fd()), //nolint:gosec // Descriptors are small.
		Size: blockSize,
		Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO},
	}
	attachMu.Lock()
	defer attachMu.Unlock()
	var device *os.File
	err := withFD("/dev/loop-control", func(control int) error {
		// Another process may take the free device first.
		return retry(ctx, lockTimeout, unix.EBUSY, func() error {
			number, err := unix.IoctlRetInt(control, unix.LOOP_CTL_GET_FREE)
			if err != nil {
				return err
			}
			if device, err = openLoop("loop" + strconv.Itoa(number)); errors.Is(err, unix.ENXIO) {
				return unix.EBUSY // It is still being detached.
			} else if err != nil {
				return err
			}
			if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err != nil {
				release(device)
			}
			return err
		})
	})
	if err != nil {
		return nil, fmt.Errorf("attach loop device: %w", err)
	}
	return device, nil
}

// openLoop makes the device's node if need be: a container's /dev does not gain new ones.
func openLoop(name string) (*os.File, error) {
	path := "/dev/" + name
	device, err := os.OpenFile(path, os.O_RDWR, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return device, err
	}
	numbers, err := os.ReadFile("/sys/block/" + name + "/dev")
	if err != nil {
		return nil, err
	}
	var major, minor uint32
	if _, err := fmt.Sscanf(string(numbers), "%d:%d", &major, &minor); err != nil {
		return nil, err
	}
	err = unix.Mknod(path, unix.S_IFBLK|0o600, int(unix.Mkdev(major, minor))) //nolint:gosec // Device numbers fit.
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}

// loopBehind returns the name of the loop device whose file system holds dir, provided that the
// device is attached to the file at backing.
func loopBehind(dir, backing string) (string, error) {
	var mounted, file unix.Stat_t
	if err := errors.Join(unix.Stat(dir, &mounted), unix.Stat(backing, &file)); err != nil {
		return "", err
	}
	link, _ := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(mounted.Dev), unix.Minor(mounted.Dev)))
	name := filepath.Base(link)
	if strings.HasPrefix(name, "loop") {
		device, err := openLoop(name)
		if err != nil {
			return "", err
		}
		defer release(device)
		status, err := unix.IoctlLoopGetStatus64(int(device.Fd()))
		if err != nil {
			return "", err
		}
		if status.Inode == file.Ino && status.Device == file.Dev {
			return name, nil
		}
	}
	return "", fmt.Errorf("%s is not mounted at %s: %w", backing, dir, fs.ErrNotExist)
}
