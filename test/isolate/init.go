package isolate

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	lifelineFD = 3
	// tempRoot is on a disk, which /tmp often is not, and short enough for socket paths.
	tempRoot    = "/var/tmp"
	cleanUpTime = time.Minute
)

// runInit is PID 1. It stays outside the tests' cgroups, so that it is never frozen with them.
func runInit(options Options) (code int, err error) {
	if os.Getpid() != 1 {
		return 0, fmt.Errorf("%s is set, but this is no new PID namespace", stageVariable)
	}
	signals := stopSignals(options)
	syscall.CloseOnExec(lifelineFD)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return 0, fmt.Errorf("make mounts private: %w", err)
	}
	temp, err := os.MkdirTemp(tempRoot, "torpor-")
	if err != nil {
		return 0, err
	}
	var cgroup Cgroup
	defer func() { err = errors.Join(err, cleanUp(temp, cgroup)) }()

	if err := errors.Join(os.Chmod(temp, 0o755), mountKernelViews(temp), raiseLoopback()); err != nil {
		return 0, err
	}
	if cgroup, err = createTopCgroup(filepath.Base(temp)); err != nil {
		return 0, fmt.Errorf("create cgroup: %w", err)
	}
	pid, err := startInside(temp, cgroup)
	if err != nil {
		return 0, err
	}

	exited, abandoned := make(chan int, 1), make(chan struct{})
	go reap(pid, exited)
	go func() {
		_, _ = io.Copy(io.Discard, os.NewFile(lifelineFD, "lifeline"))
		close(abandoned)
	}()
	var expired <-chan time.Time
	if options.Limit > 0 {
		expired = time.After(options.Limit)
	}
	select {
	case code := <-exited:
		return code, nil
	case <-expired:
		return 0, fmt.Errorf("still running after %v", options.Limit)
	case <-signals:
	case <-abandoned:
	}
	return 0, errors.New("interrupted")
}

func startInside(temp string, top Cgroup) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cgroup, err := top.Child("tests")
	if err != nil {
		return 0, err
	}
	cmd := cgroup.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), stageVariable+"="+stageInside, cgroupVariable+"="+top.encode(), "TMPDIR="+temp)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("start tests: %w", err)
	}
	return cmd.Process.Pid, nil
}

// reap collects every orphan, and reports how the process main ended.
func reap(main int, exited chan<- int) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		switch {
		case errors.Is(err, syscall.ECHILD):
			return
		case pid == main && status.Signaled():
			exited <- 128 + int(status.Signal())
		case pid == main:
			exited <- status.ExitStatus()
		}
	}
}

// mountKernelViews makes /proc, /sys and `ip netns` describe the new namespaces.
func mountKernelViews(temp string) error {
	const cgroups, named = "/sys/fs/cgroup", "/run/netns"
	parked := filepath.Join(temp, "cgroups")
	for _, step := range []func() error{
		func() error { return unix.Mount("proc", "/proc", "proc", 0, "") },
		func() error { return os.Mkdir(parked, 0o700) },
		func() error { return unix.Mount(cgroups, parked, "", unix.MS_BIND|unix.MS_REC, "") },
		func() error { return unix.Unmount("/sys", unix.MNT_DETACH) },
		func() error { return unix.Mount("sysfs", "/sys", "sysfs", 0, "") },
		func() error { return unix.Mount(parked, cgroups, "", unix.MS_MOVE, "") },
		func() error { return os.Remove(parked) },
		func() error { return os.MkdirAll(named, 0o755) },
		func() error { return unix.Mount("tmpfs", named, "tmpfs", 0, "") },
	} {
		if err := step(); err != nil {
			return fmt.Errorf("mount /proc and /sys: %w", err)
		}
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("raise loopback: %w", err)
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return fmt.Errorf("raise loopback: %w", err)
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return os.NewSyscallError("raise loopback", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}

func cleanUp(temp string, cgroup Cgroup) error {
	cgroup = cgroup.widened()
	cgroup.HaltContainers()
	// A killed task does not die while its v1 cgroup is frozen, or while it waits on a frozen
	// file system. As PID 1, -1 means every other process of this namespace and no more.
	err := retry(func() error {
		if err := unix.Kill(-1, unix.SIGKILL); errors.Is(err, unix.ESRCH) {
			return nil
		}
		cgroup.Thaw()
		thawMounts(temp)
		return errors.New("some processes will not die")
	})
	if err := errors.Join(err, cgroup.Remove(), Release(temp)); err != nil {
		return fmt.Errorf("clean up %s: %w", temp, err)
	}
	return os.RemoveAll(temp)
}

func retry(attempt func() error) error {
	deadline := time.Now().Add(cleanUpTime)
	for {
		if err := attempt(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}
