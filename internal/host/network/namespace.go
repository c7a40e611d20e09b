package network

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// visit runs enter, which moves the thread to another network namespace, and then work.
// Sockets and files of /proc that work opens stay bound to that namespace.
func visit(enter, work func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open(threadNamespace)
		if err != nil {
			runtime.UnlockOSThread()
			result <- err
			return
		}
		if err = enter(); err == nil {
			err = work()
		}
		// A thread that cannot return to its own namespace stays locked, and so ends with this goroutine.
		if join(home) == nil {
			runtime.UnlockOSThread()
		}
		_ = home.Close()
		result <- err
	}()
	return <-result
}

func join(namespace *os.File) error {
	raw, err := namespace.SyscallConn()
	if err != nil {
		return err
	}
	var joinErr error
	err = raw.Control(func(fd uintptr) { joinErr = unix.Setns(int(fd), unix.CLONE_NEWNET) })
	return errors.Join(err, os.NewSyscallError("setns", joinErr))
}

func inside(namespace *os.File, work func() error) error {
	return visit(func() error { return join(namespace) }, work)
}

// createNamespace makes a network namespace that lasts until path is unmounted.
func createNamespace(path string) (*os.File, error) {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return nil, err
	}
	err := visit(
		func() error { return unix.Unshare(unix.CLONE_NEWNET) },
		func() error { return unix.Mount(threadNamespace, path, "", unix.MS_BIND, "") },
	)
	if err != nil {
		return nil, fmt.Errorf("create namespace: %w", err)
	}
	return os.Open(path)
}

func unpinNamespace(path string) error {
	err := unix.Unmount(path, unix.MNT_DETACH)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return os.NewSyscallError("unmount", err)
}

// setSysctl sets a value beneath /proc/sys/net in the thread's namespace.
func setSysctl(name, value string) error {
	path := "/proc/sys/net/" + name
	// In a container the file may be read-only, and already right.
	if old, err := os.ReadFile(path); err == nil && strings.TrimSpace(string(old)) == value {
		return nil
	}
	return os.WriteFile(path, []byte(value), 0o600)
}

func disableIPv6(device string) error {
	err := setSysctl("ipv6/conf/"+device+"/disable_ipv6", "1")
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the kernel has none
	}
	return err
}
