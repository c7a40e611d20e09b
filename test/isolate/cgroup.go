package isolate

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	// unified is the key of the v2 hierarchy, as in /proc/self/cgroup.
	unified = ""
	// callerLeaf takes the caller's processes on v2, where a cgroup that has processes cannot
	// pass controllers on to its children.
	callerLeaf = "torpor-test-caller"
	// ServerLeaf is where a server moves itself for the same reason. It cannot remove that cgroup,
	// and the next server must start there.
	ServerLeaf = "torpor.leaf"
)

var v1Controllers = []string{"cpu", "cpuacct", "memory", "freezer", "pids"}

// Cgroup is one cgroup in each hierarchy. It shares no code with the server's package for
// cgroups, because it is used to check that package.
type Cgroup struct {
	dirs map[string]string // by controller
}

// Top is the cgroup that holds the whole isolated run. It has children, and no processes.
func Top() Cgroup {
	var top Cgroup
	_ = json.Unmarshal([]byte(os.Getenv(cgroupVariable)), &top.dirs)
	return top
}

func (c Cgroup) encode() string {
	text, _ := json.Marshal(c.dirs)
	return string(text)
}

// prepareCallerCgroup runs outside the new PID namespace, where the caller's processes can be named.
func prepareCallerCgroup() error {
	own, err := ownCgroup(v1Controllers)
	if err != nil || !own.V2() {
		return err
	}
	leaf := filepath.Join(own.dirs[unified], callerLeaf)
	return retry(func() error {
		err := own.delegate()
		if errors.Is(err, syscall.EBUSY) && os.MkdirAll(leaf, 0o755) == nil {
			for _, pid := range readPIDs(own.dirs[unified]) {
				_ = os.WriteFile(filepath.Join(leaf, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
			}
		}
		return err
	})
}

func createTopCgroup(name string) (Cgroup, error) {
	own, err := ownCgroup(v1Controllers)
	if err != nil {
		return Cgroup{}, err
	}
	return own.Child(name)
}

func ownCgroup(controllers []string) (Cgroup, error) {
	table, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return Cgroup{}, err
	}
	paths := map[string]string{}
	for line := range strings.Lines(string(table)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	own := Cgroup{dirs: map[string]string{}}
	for _, mount := range readMounts() {
		for controller, path := range paths {
			isV1 := mount.kind == "cgroup" && slices.Contains(controllers, controller) && slices.Contains(mount.options, controller)
			isV2 := mount.kind == "cgroup2" && controller == unified
			if relative, ok := strings.CutPrefix(path, mount.root); ok && (isV1 || isV2) {
				own.dirs[controller] = strings.TrimSuffix(filepath.Join(mount.path, relative), "/"+callerLeaf)
			}
		}
	}
	if len(own.dirs) == 0 {
		return Cgroup{}, errors.New("no cgroup file system is mounted")
	}
	return own, nil
}

// V2 reports whether the host has only the unified hierarchy.
func (c Cgroup) V2() bool { return len(c.dirs) == 1 && c.dirs[unified] != "" }

// Dir is the cgroup's directory in the hierarchy of a controller, such as "memory".
func (c Cgroup) Dir(controller string) string {
	if c.V2() {
		return c.dirs[unified]
	}
	return c.dirs[controller]
}

// roots lists each directory once, though controllers may share a hierarchy.
func (c Cgroup) roots() []string { return slices.Compact(slices.Sorted(maps.Values(c.dirs))) }

// Child creates a cgroup beneath this one.
func (c Cgroup) Child(name string) (Cgroup, error) {
	if c.V2() {
		if err := c.delegate(); err != nil {
			return Cgroup{}, err
		}
	}
	child := Cgroup{dirs: map[string]string{}}
	for controller, dir := range c.dirs {
		child.dirs[controller] = filepath.Join(dir, name)
		if err := os.MkdirAll(child.dirs[controller], 0o755); err != nil {
			return Cgroup{}, errors.Join(err, child.Remove())
		}
	}
	return child, nil
}

// delegate offers a v2 cgroup's controllers to its children.
func (c Cgroup) delegate() error {
	dir := c.dirs[unified]
	available, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	var request string
	for _, controller := range strings.Fields(string(available)) {
		if slices.Contains(v1Controllers, controller) || controller == "cpuset" { // which a kubelet needs
			request += "+" + controller + " "
		}
	}
	return os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte(request), 0)
}

// Command returns a command that is born in the cgroup.
func (c Cgroup) Command(program string, args ...string) *exec.Cmd {
	const join = `while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs" || exit 125; shift; done; shift; exec "$@"`
	dirs := c.roots()
	if c.V2() {
		leaf := filepath.Join(dirs[0], ServerLeaf)
		if _, err := os.Stat(leaf); err == nil {
			dirs[0] = leaf
		}
	}
	return exec.Command("/bin/sh", slices.Concat([]string{"-c", join, "isolate"}, dirs, []string{"--", program}, args)...)
}

// Descendants lists the directories of all cgroups beneath this one, parents first.
func (c Cgroup) Descendants() []string {
	var dirs []string
	for _, root := range c.roots() {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() && path != root {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	return dirs
}

func (c Cgroup) tree() []string { return append(c.roots(), c.Descendants()...) }

// PIDs lists the processes in the cgroup and beneath it.
func (c Cgroup) PIDs() []int {
	var pids []int
	for _, dir := range c.tree() {
		pids = append(pids, readPIDs(dir)...)
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

func readPIDs(dir string) []int {
	text, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	var pids []int
	for _, field := range strings.Fields(string(text)) {
		// A process of another PID namespace shows as 0.
		if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Thaw thaws the cgroup and all beneath it.
func (c Cgroup) Thaw() {
	for _, dir := range c.tree() {
		// Each hierarchy has at most one of these files.
		_ = os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("THAWED"), 0)
		_ = os.WriteFile(filepath.Join(dir, "cgroup.freeze"), []byte("0"), 0)
	}
}

// Kill ends every process in the cgroup and beneath it. Some may be waiting on a frozen file
// system, so the images mounted beneath dir are thawed.
func (c Cgroup) Kill(dir string) error {
	return retry(func() error {
		pids := c.PIDs()
		if len(pids) == 0 {
			return nil
		}
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		c.Thaw()
		thawMounts(dir)
		return fmt.Errorf("processes %v will not die", pids)
	})
}

// Remove removes the cgroup and all beneath it, which must have no processes.
func (c Cgroup) Remove() error {
	return retry(func() error {
		for _, dir := range slices.Backward(c.tree()) {
			if err := syscall.Rmdir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("remove %s: %w", dir, err)
			}
		}
		return nil
	})
}
