package cgroup

import (
	"errors"
	"fmt"
	"time"
)

// Usage is what a group has used since it was made.
type Usage struct {
	CPU         time.Duration
	MemoryBytes int64 // now; without the file cache, which the host can take back
	OOMKills    int
}

// CPU returns the processor time alone, at the cost of one small read.
func (g *Group) CPU() (time.Duration, error) {
	if g.place.isV2() {
		stat, err := readTable(g.place[unified], "cpu.stat")
		return time.Duration(stat["usage_usec"]) * time.Microsecond, err
	}
	nanoseconds, err := readNumber(g.place[cpuacct], "cpuacct.usage")
	return time.Duration(nanoseconds), err
}

// Usage reads the group's counters. It does not disturb a frozen group.
func (g *Group) Usage() (Usage, error) {
	anonymous, eventsFile := "rss", "memory.oom_control"
	if g.place.isV2() {
		anonymous, eventsFile = "anon", "memory.events"
	}
	used, cpuErr := g.CPU()
	stat, statErr := readTable(g.place.dir(memory), "memory.stat")
	events, eventsErr := readTable(g.place.dir(memory), eventsFile)
	if err := errors.Join(cpuErr, statErr, eventsErr); err != nil {
		return Usage{}, fmt.Errorf("read usage: %w", err)
	}
	return Usage{CPU: used, MemoryBytes: stat[anonymous] + stat["shmem"], OOMKills: int(events["oom_kill"])}, nil
}

// Unflushed returns the bytes that the group has written to files and that are still only in memory.
func (g *Group) Unflushed() int64 { return g.place.unflushed() }

// Unflushed is the sum for all groups, including those that have been destroyed.
func (t *Tree) Unflushed() int64 { return t.place.unflushed() }

func (p place) unflushed() int64 {
	stat, _ := readTable(p.dir(memory), "memory.stat") // A group that is gone has nothing to flush.
	if p.isV2() {
		return stat["file_dirty"] + stat["file_writeback"]
	}
	return stat["total_dirty"] + stat["total_writeback"]
}

// HostMemory returns how much memory sandboxes can have in all, and how much of it is left. It
// honours the limit of every cgroup above them, and counts the file cache as available.
func HostMemory() (total, available int64, err error) {
	kibibytes, err := readTable("/proc", "meminfo")
	if err != nil {
		return 0, 0, err
	}
	l, err := serverLayout()
	if err != nil {
		return 0, 0, err
	}
	return l.narrowMemory(kibibytes["MemTotal:"]<<10, kibibytes["MemAvailable:"]<<10)
}

func (l layout) narrowMemory(machineTotal, machineAvailable int64) (total, available int64, err error) {
	limitFile, usageFile, statPrefix := "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
	if l.parent.isV2() {
		limitFile, usageFile, statPrefix = "memory.max", "memory.current", ""
	}
	total, available = machineTotal, machineAvailable
	for _, dir := range l.lineage(memory) {
		limit, err := readNumber(dir, limitFile)
		if err != nil || limit >= machineTotal {
			continue // No limit: the file says "max", or the root has no such file.
		}
		used, usedErr := readNumber(dir, usageFile)
		stat, statErr := readTable(dir, "memory.stat")
		if err := errors.Join(usedErr, statErr); err != nil {
			return 0, 0, fmt.Errorf("read host memory: %w", err)
		}
		used -= stat[statPrefix+"active_file"] + stat[statPrefix+"inactive_file"]
		total = min(total, limit)
		available = min(available, total, max(limit-used, 0))
	}
	return total, available, nil
}
