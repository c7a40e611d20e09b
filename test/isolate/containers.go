package isolate

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// runtimeControllers are the hierarchies of v1 that only a container runtime uses.
var runtimeControllers = []string{"blkio", "cpuset", "devices", "hugetlb", "misc", "name=systemd", "net_cls", "net_prio", "perf_event", "rdma"}

// WideTop is Top in every hierarchy, so that all that a container runtime makes lies beneath it.
func WideTop() (Cgroup, error) {
	top := Top().widened()
	for _, dir := range top.roots() {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return Cgroup{}, err
		}
	}
	dir := top.dirs["cpuset"]
	if dir == "" {
		return top, nil
	}
	// A new cpuset is empty, and admits no process.
	failure := os.WriteFile(filepath.Join(dir, "cgroup.clone_children"), []byte("1"), 0)
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(filepath.Dir(dir), name))
		failure = errors.Join(failure, err, os.WriteFile(filepath.Join(dir, name), value, 0))
	}
	return top, failure
}

// widened names the top cgroup's place in the other hierarchies, where no test process has moved.
func (c Cgroup) widened() Cgroup {
	own, err := ownCgroup(runtimeControllers)
	if err != nil || len(c.dirs) == 0 {
		return c
	}
	wide := Cgroup{dirs: maps.Clone(c.dirs)}
	for controller, dir := range own.dirs {
		if wide.dirs[controller] == "" {
			wide.dirs[controller] = filepath.Join(dir, filepath.Base(c.Dir("memory")))
		}
	}
	return wide
}

// HaltContainers stops the cgroup's processes, and thaws the disk images that only their own mount
// namespaces hold. Once they have died, nothing could reach those.
func (c Cgroup) HaltContainers() {
	pids := c.PIDs()
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGSTOP)
	}
	shared := readMounts()
	for _, pid := range pids {
		process := "/proc/" + strconv.Itoa(pid)
		for _, m := range readMountsOf(process) {
			if strings.HasPrefix(m.device, loopMajor) && !slices.ContainsFunc(shared, func(own mount) bool { return own.device == m.device }) {
				thaw(filepath.Join(process, "root", m.path))
			}
		}
	}
}
