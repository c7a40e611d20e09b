package gvisor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Sentry is the host process that runs a guest's kernel.
type Sentry struct {
	PID    int
	handle *os.File
}

// OpenSentry opens a handle on a process, which need not be the server's child.
func OpenSentry(pid int) (*Sentry, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("the guest's kernel is not running: %w", err)
	}
	// The descriptor is non-blocking, so that Go's poller waits for it and no thread has to.
	if err := unix.SetNonblock(fd, true); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return &Sentry{PID: pid, handle: os.NewFile(uintptr(fd), "sentry")}, nil
}

// Wait returns true when the process has ended, and false when Close is called.
func (s *Sentry) Wait() bool {
	conn, err := s.handle.SyscallConn()
	if err != nil {
		return false
	}
	return conn.Read(func(fd uintptr) bool {
		for {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if err != unix.EINTR {
				return ready > 0
			}
		}
	}) == nil
}

// Close lets go of the process without ending it.
func (s *Sentry) Close() { _ = s.handle.Close() }

// Dying reports whether the process has ended or been killed. A killed one lingers while it frees
// its memory, and for as long as cgroup v1 keeps it frozen.
func (s *Sentry) Dying() bool {
	status, err := os.ReadFile(procPath(s.PID, "status"))
	if err != nil {
		return os.IsNotExist(err) || syscall.Kill(s.PID, 0) != nil
	}
	pending, _ := strconv.ParseUint(field(status, "ShdPnd"), 16, 64)
	return pending&(1<<(syscall.SIGKILL-1)) != 0 || strings.HasPrefix(field(status, "State"), "Z")
}

// DeletedBytes is the size of the files on disk that the guest holds open but has deleted. A
// checkpoint and its restore pass them through the sentry's heap. Files on the device of imagesDir
// are memory images and not the guest's, and are left out. So are holes, if the engine skips them.
func (s *Sentry) DeletedBytes(imagesDir string, skipsHoles bool) int64 {
	var images syscall.Stat_t
	_ = syscall.Stat(imagesDir, &images)
	fds, _ := filepath.Glob(procPath(s.PID, "fd/*"))
	sizes := map[[2]uint64]int64{}
	for _, fd := range fds {
		// A deleted file that found no room on the disk at a restore is in a memfd.
		target, _ := os.Readlink(fd)
		name, deleted := strings.CutSuffix(target, " (deleted)")
		if !deleted || (strings.HasPrefix(name, "/memfd:") && name != "/memfd:deleted-file") {
			continue
		}
		if info, err := os.Stat(fd); err == nil && info.Sys().(*syscall.Stat_t).Dev != images.Dev {
			stat := info.Sys().(*syscall.Stat_t)
			if skipsHoles {
				stat.Size = min(stat.Size, stat.Blocks*512)
			}
			sizes[[2]uint64{stat.Dev, stat.Ino}] = stat.Size
		}
	}
	var total int64
	for _, size := range sizes {
		total += size
	}
	return total
}

// OfferStubs makes the host's OOM killer take a guest process before the sentry, whose death would
// end the whole sandbox. Of a sandbox's processes, the stubs behind guest processes are those whose
// parent is among them, and later stubs inherit the setting.
func OfferStubs(pids []int) {
	for _, pid := range pids {
		status, _ := os.ReadFile(procPath(pid, "status"))
		if parent, _ := strconv.Atoi(field(status, "PPid")); slices.Contains(pids, parent) {
			_ = os.WriteFile(procPath(pid, "oom_score_adj"), []byte("1000"), 0)
		}
	}
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func field(status []byte, name string) string {
	_, rest, _ := strings.Cut(string(status), "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// IsCommand reports whether a process is a runsc command, rather than a part of a sandbox.
func IsCommand(pid int) bool {
	args, _ := os.ReadFile(procPath(pid, "cmdline"))
	program, _, _ := strings.Cut(string(args), "\x00")
	return strings.HasSuffix(program, "/runsc")
}
