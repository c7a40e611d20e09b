package cgroup

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"
)

// Limits caps a group. Zero means no cap.
type Limits struct {
	CPUs        int
	MemoryBytes int64
	Tasks       int // processes and threads of the host
}

// cpuPeriod is the kernel's default accounting period, in microseconds.
const cpuPeriod = 100_000

func (g *Group) limit(limits Limits) error {
	if limits.CPUs > 0 {
		if err := g.limitCPU(limits.CPUs); err != nil {
			return err
		}
	}
	if limits.Tasks > 0 {
		if err := write(g.place.dir(pids), "pids.max", strconv.Itoa(limits.Tasks)); err != nil {
			return err
		}
	}
	if limits.MemoryBytes > 0 {
		return errors.Join(g.SetMemory(limits.MemoryBytes), g.forbidSwap())
	}
	return nil
}

func (g *Group) limitCPU(cpus int) error {
	quota := strconv.Itoa(cpus * cpuPeriod)
	if g.place.isV2() {
		return write(g.place[unified], "cpu.max", quota+" "+strconv.Itoa(cpuPeriod))
	}
	err := write(g.place[cpu], "cpu.cfs_quota_us", quota)
	if errors.Is(err, unix.EINVAL) {
		return nil // v1 refuses a quota above an ancestor's, which then is the tighter limit.
	}
	return err
}

// forbidSwap keeps a group from passing its memory limit by filling the host's swap.
func (g *Group) forbidSwap() error {
	name := "memory.swappiness"
	if g.place.isV2() {
		name = "memory.swap.max"
	}
	// The file is missing where the kernel has no swap.
	if err := write(g.place.dir(memory), name, "0"); err != nil && !isGone(err) {
		return err
	}
	return nil
}

// SetMemory changes the memory limit; zero lifts it. Below what the group needs, v1 refuses and v2
// kills processes until the rest fit.
func (g *Group) SetMemory(bytes int64) error {
	name, value := "memory.limit_in_bytes", "-1"
	if g.place.isV2() {
		name, value = "memory.max", "max"
	}
	if bytes > 0 {
		value = strconv.FormatInt(bytes, 10)
	}
	if err := write(g.place.dir(memory), name, value); err != nil {
		return fmt.Errorf("limit memory: %w", err)
	}
	return nil
}
