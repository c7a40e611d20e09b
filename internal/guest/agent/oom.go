package agent

import (
	"fmt"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The engine's OOM killer logs each kill in this form, and then sends SIGPWR. See
// engine/patches/memory-limit.patch.
const (
	killFormat  = "Out of memory: Killed process %d (%q) held:%dkB total:%dkB cgroup:%q"
	maxLogBytes = 16 << 10
)

// startReportingKills tells a command at once when one of its processes is killed for memory.
func (t *commandTable) startReportingKills() {
	alarms := make(chan os.Signal, 1)
	signal.Notify(alarms, syscall.SIGPWR)
	go func() {
		for range alarms {
			t.mu.Lock()
			t.reportKills()
			t.mu.Unlock()
		}
	}()
}

// reportKills tells each command which of its processes were killed for memory since the last
// call. The caller holds mu.
func (t *commandTable) reportKills() {
	var log [maxLogBytes]byte
	size, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, log[:])
	if err != nil {
		return
	}
	lines := slices.Collect(strings.Lines(string(log[:size])))
	for _, line := range lines[slices.Index(lines, t.lastLogLine)+1:] {
		t.lastLogLine = line
		var (
			pid, heldKiB, totalKiB int
			name, cgroup           string
		)
		_, message, _ := strings.Cut(line, "] ")
		if _, err := fmt.Sscanf(message, killFormat, &pid, &name, &heldKiB, &totalKiB, &cgroup); err != nil {
			continue
		}
		if c := t.commandOf(cgroup); c != nil {
			c.outOfMemory.Store(true)
			c.tell(fmt.Sprintf("out of memory: killed %q (pid %d), which used %d MiB of the sandbox's %d MiB",
				name, pid, heldKiB>>10, totalKiB>>10))
		}
	}
}

// commandOf returns the command whose tree is a cgroup or holds it, if there is one. The caller holds mu.
func (t *commandTable) commandOf(cgroup string) *command {
	for dir := strings.TrimLeft(cgroup, "/"); dir != "."; dir = path.Dir(dir) {
		if c := t.trees[tree(dir)]; c != nil {
			return c
		}
	}
	return nil
}
