package guest

import (
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	mib = 1 << 20

	// The figures in /proc/meminfo lag, so each alarm is followed by looks for lookFor.
	lookInterval = 10 * time.Millisecond
	lookFor      = time.Second
	// freeLimit is how long the watchdog waits for a victim's memory to come back before choosing
	// another, unless the use grows by growthBytes meanwhile.
	freeLimit   = 2 * time.Second
	growthBytes = 4 * mib
	// rescueBytes beyond the limit are left to a sandbox that files in tmpfs have filled.
	rescueBytes = 16 * mib
)

// watchdog stands in for the OOM killer that gVisor lacks. The host's limit lies a little higher,
// and its killer cannot tell one guest process from another as well.
type watchdog struct {
	limit    atomic.Int64
	commands *commandTable
}

// startWatchdog waits for SIGPWR, which the engine sends while the sandbox grows beyond its size.
func startWatchdog(commands *commandTable) *watchdog {
	w, alarms := &watchdog{commands: commands}, make(chan os.Signal, 1)
	signal.Notify(alarms, syscall.SIGPWR)
	go func() {
		for range alarms {
			for start := time.Now(); time.Since(start) < lookFor; time.Sleep(lookInterval) {
				if limit := w.limit.Load(); limit > 0 && chargedMemory(readMeminfo(), limit) > limit {
					w.killLargest(limit)
				}
			}
		}
	}()
	return w
}

// chargedMemory goes easy on tmpfs. A kill may not free its files, and there must be room to run rm.
func chargedMemory(info map[string]int64, limit int64) int64 {
	return info["AnonPages"] - min(max(info["Shmem"]-limit/4*3, 0), rescueBytes)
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
		time.Sleep(lookInterval)
		now := chargedMemory(readMeminfo(), limit)
		if now > used+growthBytes {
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
