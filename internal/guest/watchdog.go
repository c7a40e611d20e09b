package guest

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"torpor/internal/wire/agentpb"
)

const (
	mib = 1 << 20

	// The watchdog looks again before a process that allocates at this rate could reach the limit.
	fastestBytesPerSecond = 2 << 30
	minLookInterval       = 10 * time.Millisecond
	maxLookInterval       = 250 * time.Millisecond
	// It goes back to sleep after calmFor without activity, or growth of more than calmBytes.
	calmFor   = 1500 * time.Millisecond
	calmBytes = 4 * mib
	// freeLimit is how long it waits for a victim's memory to come back before choosing another.
	freeLimit = 2 * time.Second
)

// watchdog stands in for the OOM killer that gVisor lacks. The host's limit lies a little higher,
// and its killer cannot tell one guest process from another as well.
type watchdog struct {
	limit    atomic.Int64
	commands *commandTable
	roused   chan struct{}
}

func newWatchdog(commands *commandTable) *watchdog {
	w := &watchdog{commands: commands, roused: make(chan struct{}, 1)}
	go func() {
		for range w.roused {
			w.watch()
		}
	}()
	return w
}

func (w *watchdog) rouse() {
	select {
	case w.roused <- struct{}{}:
	default:
	}
}

func (a *agent) WatchMemory(context.Context, *agentpb.WatchMemoryRequest) (*agentpb.WatchMemoryResponse, error) {
	a.watchdog.rouse()
	return &agentpb.WatchMemoryResponse{}, nil
}

func (w *watchdog) watch() {
	var calmUse int64
	interval := minLookInterval // not at once, which would slow every short command
	for calmSince := time.Now(); time.Since(calmSince) < calmFor; {
		time.Sleep(interval)
		limit := w.limit.Load()
		if limit <= 0 {
			return
		}
		used := chargedMemory(readMeminfo(), limit)
		if used > limit {
			w.killLargest(limit)
		}
		if used > calmUse+calmBytes || len(w.roused) > 0 {
			calmUse, calmSince = used, time.Now()
			select {
			case <-w.roused:
			default:
			}
		}
		calmUse = min(calmUse, used)
		headroom := time.Duration(float64(limit-used) / fastestBytesPerSecond * float64(time.Second))
		interval = min(max(headroom, minLookInterval), maxLookInterval)
	}
}

// chargedMemory counts files in tmpfs only up to a point. No kill frees them, and there must be
// room left to run rm.
func chargedMemory(info map[string]int64, limit int64) int64 {
	return info["AnonPages"] - info["Shmem"] + min(info["Shmem"], limit/4*3)
}

func (w *watchdog) killLargest(limit int64) {
	var (
		owner  *command
		victim int
		most   int64
	)
	for _, c := range w.commands.populated() {
		for _, pid := range c.tree.pids() {
			if size := residentBytes(pid); size > most {
				owner, victim, most = c, pid, size
			}
		}
	}
	if owner == nil {
		return
	}
	name, _ := os.ReadFile(procPath(victim, "comm"))
	// Before the kill, or the command could end without a word of why.
	owner.outOfMemory.Store(true)
	owner.tell(fmt.Sprintf("out of memory: killed %q (pid %d), which used %d MiB of the sandbox's %d MiB",
		strings.TrimSpace(string(name)), victim, most/mib, limit/mib))
	_ = syscall.Kill(victim, syscall.SIGKILL)

	deadline := time.Now().Add(freeLimit)
	awaitDeath(victim, deadline)
	// Pages are given back a little after the death. Those who still grow do not get that long.
	for used := chargedMemory(readMeminfo(), limit); used > limit && time.Now().Before(deadline); {
		time.Sleep(minLookInterval)
		now := chargedMemory(readMeminfo(), limit)
		if now > used+calmBytes {
			return
		}
		used = now
	}
}

func residentBytes(pid int) int64 {
	statm, _ := os.ReadFile(procPath(pid, "statm")) // it may have just exited
	fields := strings.Fields(string(statm))
	if len(fields) < 2 {
		return 0
	}
	pages, _ := strconv.ParseInt(fields[1], 10, 64)
	return pages * int64(os.Getpagesize())
}

// readMeminfo returns the sizes in /proc/meminfo, in bytes.
func readMeminfo() map[string]int64 {
	text, _ := os.ReadFile("/proc/meminfo") // without it, every size is zero
	sizes := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) == 3 {
			kib, _ := strconv.ParseInt(fields[1], 10, 64)
			sizes[strings.TrimSuffix(fields[0], ":")] = kib << 10
		}
	}
	return sizes
}
