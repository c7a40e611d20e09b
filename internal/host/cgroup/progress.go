package cgroup

import (
	"bytes"
	"os"
	"strconv"
	"strings"
)

// BytesRead returns how much the group's present processes have read, from any kind of file.
func (g *Group) BytesRead() int64 {
	members, _ := g.PIDs() // A group that is gone reads nothing.
	var total int64
	for _, pid := range members {
		counters, _ := readTable("/proc/"+strconv.Itoa(pid), "io")
		total += counters["rchar:"]
	}
	return total
}

// HeldUp reports whether the host is keeping the group waiting: it is frozen, or one of its threads
// wants a CPU or waits for a disk.
func (g *Group) HeldUp() bool {
	// On v1, frozen threads have the state of those that wait for a disk.
	dir, threadsFile := g.place.dir(freezer), "tasks"
	if g.place.isV2() {
		if events, _ := readTable(dir, "cgroup.events"); events["frozen"] == 1 {
			return true
		}
		threadsFile = "cgroup.threads"
	}
	threads, _ := read(dir, threadsFile)
	for thread := range strings.FieldsSeq(threads) {
		stat, _ := os.ReadFile("/proc/" + thread + "/task/" + thread + "/stat")
		// The state follows the thread's name, which may hold any byte.
		state := stat[bytes.LastIndexByte(stat, ')')+1:]
		if bytes.HasPrefix(state, []byte(" R")) || bytes.HasPrefix(state, []byte(" D")) {
			return true
		}
	}
	return false
}

// ReachedTaskLimit reports whether the host has ever refused the group a process or a thread.
func (g *Group) ReachedTaskLimit() bool {
	events, _ := readTable(g.place.dir(pids), "pids.events")
	return events["max"] > 0
}
