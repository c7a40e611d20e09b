package harness

import (
	"errors"
	"fmt"
	"io/fs"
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

// Guests names every guest that has a directory, whether it is a sandbox's or the pool's.
// A guest's cgroup has the same name.
func (s *Server) Guests() []string {
	names, _ := fs.Glob(os.DirFS(s.guestsDir()), "*")
	return names
}

func (s *Server) guestsDir() string { return filepath.Join(s.Data, "run", "guests") }

// WaitNoGuests waits until the running server holds no process, mount or loop device of any
// sandbox. It may hold those of just as many guests as it says that its pool has. It also keeps
// spare namespaces and a cgroup of its own, so those are checked by Stop.
func (s *Server) WaitNoGuests(t testing.TB) {
	t.Helper()
	Eventually(t, func() error {
		pool, guests, held := s.Pool(t), s.Guests(), s.Held()
		if len(guests) != pool.Guests() {
			return errors.Join(fmt.Errorf("the server has the guests %v, and its pool only %+v", guests, pool), held.asError("it holds"))
		}
		ofThePool := func(path string) bool {
			return slices.ContainsFunc(guests, func(guest string) bool { return strings.Contains(path, "/"+guest) })
		}
		left := Held{
			Processes: slices.DeleteFunc(held.Processes, func(process string) bool {
				groups, _ := os.ReadFile("/proc/" + strings.Fields(process)[0] + "/cgroup")
				return ofThePool(string(groups))
			}),
			Mounts: slices.DeleteFunc(held.Mounts, func(path string) bool { return path == filepath.Join(s.Data, "disks") || ofThePool(path) }),
			Loops:  slices.DeleteFunc(held.Loops, func(file string) bool { return filepath.Dir(file) == s.Data }),
		}
		if len(left.Loops) == pool.Disks() {
			left.Loops = nil
		}
		return left.asError(fmt.Sprintf("beside a pool of %+v, the server still holds", pool))
	})
}
