package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"torpor/test/isolate"
)

// Held is what a server has taken from the host, its own process aside.
type Held struct {
	// Processes holds a PID and a command line for each.
	Processes  []string
	Mounts     []string
	Namespaces []string
	// Loops names the file behind each loop device.
	Loops   []string
	Cgroups []string
}

// Held looks at the host, and not at what the server says.
func (s *Server) Held() Held {
	held := Held{Cgroups: slices.DeleteFunc(s.Cgroup.Descendants(), func(dir string) bool { return filepath.Base(dir) == isolate.ServerLeaf })}
	for _, pid := range s.Cgroup.PIDs() {
		if pid != s.PID() {
			line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			held.Processes = append(held.Processes, fmt.Sprintf("%d %.120s", pid, strings.ReplaceAll(string(line), "\x00", " ")))
		}
	}
	for _, path := range isolate.Mounts(s.Data) {
		var stat unix.Statfs_t
		switch {
		case path == s.Data: // the test's own
		case unix.Statfs(path, &stat) == nil && stat.Type == unix.NSFS_MAGIC:
			held.Namespaces = append(held.Namespaces, path)
		default:
			held.Mounts = append(held.Mounts, path)
		}
	}
	for _, file := range isolate.LoopDevices(s.Data) {
		held.Loops = append(held.Loops, file)
	}
	return held
}

func (h Held) asError(what string) error {
	var report strings.Builder
	for _, kind := range []struct {
		name  string
		items []string
	}{
		{"process", h.Processes}, {"mount", h.Mounts}, {"namespace", h.Namespaces}, {"loop device of", h.Loops}, {"cgroup", h.Cgroups},
	} {
		for _, item := range kind.items {
			fmt.Fprintf(&report, "\n  %s %s", kind.name, item)
		}
	}
	if report.Len() == 0 {
		return nil
	}
	return fmt.Errorf("%s:%s", what, &report)
}

// WaitNoGuests waits until the running server holds no process, mount or loop device of any
// sandbox. It keeps spare namespaces and a cgroup of its own, so those are checked by Stop.
func (s *Server) WaitNoGuests(t testing.TB) {
	t.Helper()
	pool := filepath.Join(s.Data, "disks")
	Eventually(t, func() error {
		held := s.Held()
		return Held{
			Processes: held.Processes,
			Mounts:    slices.DeleteFunc(held.Mounts, func(path string) bool { return path == pool }),
			Loops:     slices.DeleteFunc(held.Loops, func(file string) bool { return filepath.Dir(file) == s.Data }),
		}.asError("the server still holds")
	})
}
