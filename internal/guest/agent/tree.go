package agent

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// allTrees holds every process but the agent, so a limit on it never hurts the agent.
	allTrees = "commands"

	emptyTimeout = 5 * time.Second
)

// tree is the path of one command's cgroup in gVisor's own kernel. Unlike a process group or
// a session, it keeps hold of children that detach themselves.
type tree string

// limitProcesses sets the limit on allTrees. It also makes that cgroup, at a boot or after root has removed it.
func limitProcesses(limit int64) error {
	if err := unix.Mkdirat(int(pinned.cgroups), allTrees, 0o755); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("make cgroup: %w", err)
	}
	if limit <= 0 {
		return nil
	}
	return errors.Join(
		pinned.cgroups.write("cgroup.subtree_control", "+pids"),
		pinned.cgroups.write(allTrees+"/pids.max", strconv.FormatInt(limit, 10)),
	)
}

func newTree(serial uint64, processLimit int64) (tree, error) {
	dir := allTrees + "/" + strconv.FormatUint(serial, 10)
	err := unix.Mkdirat(int(pinned.cgroups), dir, 0o755)
	if errors.Is(err, unix.ENOENT) {
		err = errors.Join(limitProcesses(processLimit), unix.Mkdirat(int(pinned.cgroups), dir, 0o755))
	}
	return tree(dir), err
}

// remove reports whether the tree is gone, which it can be only when it is empty.
func (t tree) remove() bool {
	err := unix.Unlinkat(int(pinned.cgroups), string(t), unix.AT_REMOVEDIR)
	return err == nil || errors.Is(err, unix.ENOENT)
}

func (t tree) pids() []int {
	var pids []int
	for field := range strings.FieldsSeq(pinned.cgroups.read(string(t) + "/cgroup.procs")) {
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
	if pinned.cgroups.write(string(t)+"/cgroup.kill", "1") != nil {
		return // The cgroup has been removed, so it is empty.
	}
	deadline := time.Now().Add(emptyTimeout)
	for _, pid := range append(pids, t.pids()...) { // some may have forked meanwhile
		awaitDeath(pid, deadline)
	}
}

// awaitDeath returns once a process is a zombie or gone.
func awaitDeath(pid int, deadline time.Time) {
	for time.Now().Before(deadline) {
		status := readProcess(pid, "status")
		if status == "" || strings.Contains(status, "\nState:\tZ") && strings.Contains(status, "\nThreads:\t1\n") {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func readProcess(pid int, name string) string {
	return pinned.proc.read(strconv.Itoa(pid) + "/" + name)
}

// listening returns the TCP ports on which the tree's processes listen.
func (t tree) listening() []uint32 {
	sockets := map[string]uint32{}
	parseListeners(pinned.proc.read("net/tcp")+pinned.proc.read("net/tcp6"), sockets)
	var ports []uint32
	for _, pid := range t.pids() {
		for _, target := range pinned.proc.links(strconv.Itoa(pid) + "/fd") {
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
