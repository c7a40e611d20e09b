package gvisor

import (
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"golang.org/x/sys/unix"
)

const (
	crashLogName  = "crash.log"
	maxCrashBytes = 8 << 10
	maxLineBytes  = 200
)

// ExitStatus returns how a sentry that is Dying ended. The sentry is not the server's child, so
// before Linux 6.15 that cannot be known once the host's init has reaped it.
func (s *Sentry) ExitStatus() (status syscall.WaitStatus, known bool) {
	// In proc_pid_stat(5), the state is the first field after the name, and the exit code the 50th.
	const exitCode = 49
	stat, _ := os.ReadFile(procPath(s.PID, "stat"))
	_, afterName, _ := strings.Cut(string(stat), ") ")
	if fields := strings.Fields(afterName); len(fields) > exitCode {
		if fields[0] != "Z" {
			return syscall.WaitStatus(syscall.SIGKILL), s.Dying()
		}
		code, err := strconv.Atoi(fields[exitCode])
		return syscall.WaitStatus(code), err == nil
	}
	conn, err := s.handle.SyscallConn()
	if err != nil {
		return 0, false
	}
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	if conn.Control(func(fd uintptr) { err = unix.IoctlPidfdInfo(int(fd), &info) }) != nil || err != nil {
		return 0, false
	}
	return syscall.WaitStatus(info.Exit_code), info.Mask&unix.PIDFD_INFO_EXIT != 0
}

// CrashLog returns the start of what the sentry printed as it crashed, which is for the operator.
func (c *Container) CrashLog() string {
	file, err := os.Open(c.path(crashLogName))
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxCrashBytes))
	return string(text)
}

var (
	crashStart = regexp.MustCompile(`(?m)^(panic: |fatal error: |SIG[A-Z]+: ).*`)
	// absolutePath runs to the next double quote, or colon and space, since a path may hold spaces and colons.
	absolutePath = regexp.MustCompile(`(^|[^\w.])/(?:[^":]|:[^ "])*`)
)

// CrashLine returns the first line of the panic in a CrashLog, or "" if there is none. The line is
// fit for a tenant: it has no path, which might be the host's, and nothing that a terminal would obey.
func CrashLine(log string) string {
	line := absolutePath.ReplaceAllString(crashStart.FindString(log), "$1<path>")
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, line[:min(len(line), maxLineBytes)])
}
