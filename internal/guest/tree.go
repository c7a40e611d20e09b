package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// allTrees holds every process but the agent, so a limit on it never hurts the agent.
	allTrees = cgroupRoot + "/commands"

	emptyLimit = 5 * time.Second
)

// tree is the directory of one command's cgroup in gVisor's own kernel. Unlike a process group or
// a session, it keeps hold of children that detach themselves.
type tree string

func mountTrees() error {
	if _, err := os.Stat(allTrees); err == nil {
		return nil
	}
	if err := unix.Mount("cgroup2", cgroupRoot, "cgroup2", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount cgroup2, which needs runsc's --in-sandbox-cgroup=v2: %w", err)
	}
	if err := writeControl(cgroupRoot, "cgroup.subtree_control", "+pids"); err != nil {
		return err
	}
	return os.Mkdir(allTrees, 0o755)
}

func limitProcesses(limit int64) error {
	if limit <= 0 {
		return nil
	}
	return writeControl(allTrees, "pids.max", strconv.FormatInt(limit, 10))
}

func writeControl(dir, name, value string) error {
	return os.WriteFile(filepath.Join(dir, name), []byte(value), 0)
}

func newTree(serial uint64) (tree, error) {
	dir := filepath.Join(allTrees, strconv.FormatUint(serial, 10))
	return tree(dir), os.Mkdir(dir, 0o755)
}

// remove reports whether the tree is gone, which it can be only when it is empty.
func (t tree) remove() bool {
	err := unix.Rmdir(string(t))
	return err == nil || os.IsNotExist(err)
}

func (t tree) pids() []int {
	list, _ := os.ReadFile(filepath.Join(string(t), "cgroup.procs")) // a removed tree has none
	var pids []int
	for field := range strings.FieldsSeq(string(list)) {
		if pid, err := strconv.Atoi(field); err == nil && pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (t tree) signal(signal syscall.Signal) {
	for _, pid := range t.pids() {
		_ = syscall.Kill(pid, signal) // it may have just exited
	}
}

// kill ends every process of the tree, and waits until their ports and files are free.
func (t tree) kill() {
	pids := t.pids()
	if writeControl(string(t), "cgroup.kill", "1") != nil {
		return // removed, so empty
	}
	deadline := time.Now().Add(emptyLimit)
	for _, pid := range append(pids, t.pids()...) { // some may have forked meanwhile
		awaitDeath(pid, deadline)
	}
}

// awaitDeath returns once a process is a zombie or gone.
func awaitDeath(pid int, deadline time.Time) {
	for time.Now().Before(deadline) {
		status, err := os.ReadFile(procPath(pid, "status"))
		if err != nil || strings.Contains(string(status), "\nState:\tZ") && strings.Contains(string(status), "\nThreads:\t1\n") {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func procPath(pid int, name string) string { return filepath.Join("/proc", strconv.Itoa(pid), name) }

// listening returns the TCP ports on which the tree's processes listen.
func (t tree) listening() []uint32 {
	sockets := map[string]uint32{}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table) // there may be no IPv6
		parseListeners(string(text), sockets)
	}
	var ports []uint32
	for _, pid := range t.pids() {
		files, _ := os.ReadDir(procPath(pid, "fd"))
		for _, file := range files {
			target, _ := os.Readlink(procPath(pid, "fd/"+file.Name()))
			if port, ok := sockets[target]; ok {
				ports = append(ports, port)
			}
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// parseListeners adds the ports in a /proc/net/tcp table, under the names that /proc/PID/fd gives their sockets.
func parseListeners(table string, sockets map[string]uint32) {
	const local, state, inode, listen = 1, 3, 9, "0A"
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) <= inode || fields[state] != listen {
			continue
		}
		_, hex, _ := strings.Cut(fields[local], ":")
		if port, err := strconv.ParseUint(hex, 16, 16); err == nil {
			sockets["socket:["+fields[inode]+"]"] = uint32(port)
		}
	}
}
