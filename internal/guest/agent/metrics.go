package agent

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"torpor/internal/guest/wire/agentpb"
)

func (a *agent) Metrics(context.Context, *agentpb.MetricsRequest) (*agentpb.MetricsResponse, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs("/", &disk); err != nil {
		return nil, pathError("/", err)
	}
	memory := readMeminfo()
	return &agentpb.MetricsResponse{
		Cpus:           int64(runtime.NumCPU()),
		CpuUsedPercent: a.cpu.usedPercent(),
		MemoryTotal:    memory["MemTotal"],
		MemoryUsed:     memory["MemTotal"] - memory["MemAvailable"],
		MemoryCache:    memory["Cached"],
		DiskTotal:      int64(disk.Blocks) * disk.Bsize,
		DiskUsed:       int64(disk.Blocks-disk.Bfree) * disk.Bsize,
	}, nil
}

// cpuMeter remembers the ticks in /proc/stat at its last reading.
type cpuMeter struct {
	mu          sync.Mutex
	busy, total int64
	percent     float64
}

func (m *cpuMeter) usedPercent() float64 {
	const idleColumn = 4
	m.mu.Lock()
	defer m.mu.Unlock()
	allCPUs, _, _ := strings.Cut(pinned.proc.read("stat"), "\n")
	var busy, total int64
	for column, field := range strings.Fields(allCPUs) {
		ticks, _ := strconv.ParseInt(field, 10, 64) // the label counts as zero
		total += ticks
		if column != idleColumn {
			busy += ticks
		}
	}
	if total > m.total {
		m.percent = 100 * float64(busy-m.busy) / float64(total-m.total)
		m.busy, m.total = busy, total
	}
	return m.percent
}

// readMeminfo returns the sizes in /proc/meminfo, in bytes.
func readMeminfo() map[string]int64 {
	sizes := map[string]int64{}
	for line := range strings.Lines(pinned.proc.read("meminfo")) {
		if fields := strings.Fields(line); len(fields) == 3 {
			kib, _ := strconv.ParseInt(fields[1], 10, 64)
			sizes[strings.TrimSuffix(fields[0], ":")] = kib << 10
		}
	}
	return sizes
}
