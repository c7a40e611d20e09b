package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/base/durable"
	"torpor/internal/base/wait"
)

// lockTimeout is how long a lock may outlast its unmount: a process that is starting or dying can
// hold a copy of the mount, and udev may have the loop device open.
var lockTimeout = 20 * time.Second

var errInUse = errors.New("in use")

// openLocked opens path, for writing if the lock is exclusive, and waits a while for its flock.
func openLocked(ctx context.Context, path string, how int) (*os.File, error) {
	mode := os.O_RDONLY
	if how == unix.LOCK_EX {
		mode = os.O_RDWR
	}
	file, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return nil, err
	}
	err = retry(ctx, lockTimeout, unix.EWOULDBLOCK, func() error { return unix.Flock(int(file.Fd()), how|unix.LOCK_NB) })
	if err == nil {
		return file, nil
	}
	release(file)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errInUse
	}
	return nil, err
}

// awaitUnused returns once no loop device is attached to the file.
func awaitUnused(path string) error {
	file, err := openLocked(context.Background(), path, unix.LOCK_SH)
	if err == nil {
		release(file)
	}
	return err
}

// retry repeats step for as long as it fails with transient, but no longer than timeout.
func retry(ctx context.Context, timeout time.Duration, transient error, step func() error) error {
	deadline := time.Now().Add(timeout)
	backoff := wait.Backoff{Min: 200 * time.Microsecond, Max: 20 * time.Millisecond}
	for {
		if err := step(); !errors.Is(err, transient) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(backoff.Next()):
		}
	}
}

// release closes a file that has nothing left to flush.
func release(file *os.File) { _ = file.Close() }

// withFD runs a system call on a file or directory.
func withFD(path string, call func(fd int) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer release(file)
	return call(int(file.Fd()))
}

// nameless makes a file in dir that vanishes when it is closed, and so also in a crash.
func nameless(dir string) (*os.File, error) {
	return os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
}

func fdPath(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }

// publish durably makes a new file, which gets its name only when it is complete.
func publish(path string, fill func(*os.File) error) error {
	file, err := nameless(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer release(file)
	if err := fill(file); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := unix.Linkat(unix.AT_FDCWD, fdPath(file), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(path))
}

func reflink(to, from *os.File) error {
	if err := unix.IoctlFileClone(int(to.Fd()), int(from.Fd())); err != nil {
		return fmt.Errorf("reflink: %w", err)
	}
	return nil
}

// CanReflink reports whether files in dir can share blocks. If not, a store there needs the XFS file.
func CanReflink(dir string) bool {
	from, err := nameless(dir)
	if err != nil {
		return false
	}
	defer release(from)
	to, err := nameless(dir)
	if err != nil {
		return false
	}
	defer release(to)
	_, err = from.Write(make([]byte, blockSize))
	return err == nil && reflink(to, from) == nil
}

// FindTool locates a file system tool, also when PATH leaves out the sbin directories.
func FindTool(name string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	provider := "e2fsprogs"
	if strings.Contains(name, "xfs") {
		provider = "xfsprogs"
	}
	return "", fmt.Errorf("%s is not installed: install the %s package", name, provider)
}

// runOn runs a file system tool with the open file as its last argument.
func runOn(ctx context.Context, file *os.File, tool string, args ...string) error {
	path, err := FindTool(tool)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, path, append(args, "/proc/self/fd/3")...)
	cmd.ExtraFiles = []*os.File{file}
	cmd.Env = []string{"LC_ALL=C", "MKE2FS_CONFIG=/dev/null"} // The host's defaults must not shape the format.
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", tool, err, strings.Join(strings.Fields(string(output)), " "))
	}
	return nil
}
