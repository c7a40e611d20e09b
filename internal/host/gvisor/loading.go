package gvisor

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// CPU returns the processor time of the sentry alone, without the guest's processes.
func (s *Sentry) CPU() (time.Duration, error) {
	// This is the clock that clock_getcpuclockid(3) names.
	const schedulerClock = 2
	var used unix.Timespec
	err := unix.ClockGettime(int32(^s.PID<<3|schedulerClock), &used)
	return time.Duration(used.Nano()), err
}

// HoldMemory keeps the guest's pages in the host's memory, even once the sentry has ended, until release.
func (s *Sentry) HoldMemory() (release func()) {
	var files []*os.File
	fds, _ := filepath.Glob(procPath(s.PID, "fd/*"))
	for _, fd := range fds {
		if target, _ := os.Readlink(fd); target == "/memfd:runsc-memory (deleted)" {
			if file, err := os.OpenFile(fd, unix.O_PATH, 0); err == nil {
				files = append(files, file)
			}
		}
	}
	return func() { closeAll(files) }
}

// Holding returns a check of whether the sentry still has a file open. It keeps the pages of a
// memory image open until it has loaded them all.
func (s *Sentry) Holding(file os.FileInfo) func() bool {
	holds := func(fd string) bool {
		info, err := os.Stat(fd)
		return err == nil && os.SameFile(info, file)
	}
	fds, _ := filepath.Glob(procPath(s.PID, "fd/*"))
	for _, fd := range fds {
		if holds(fd) {
			return func() bool { return holds(fd) }
		}
	}
	return func() bool { return false }
}
