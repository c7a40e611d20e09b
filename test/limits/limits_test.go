// Package limits checks that a sandbox which passes a limit hurts only the offender, and that a
// host which runs short of memory or disk loses nothing.
package limits

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"torpor/test/harness"
)

var long = flag.Bool("long", false, "use sizes that need a host with 16 GiB of memory")

func TestMain(m *testing.M) { harness.Main(m) }

const mib = 1 << 20

func number(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// startWitness starts a process that must outlive whatever the test does, and returns the check of that.
func startWitness(t *testing.T, s *harness.Server, id string) (survived func()) {
	t.Helper()
	pid := s.Exec(t, id, "nohup sleep 86400 >/dev/null 2>&1 & echo $!")
	return func() {
		t.Helper()
		if got := s.Exec(t, id, "pgrep -fx 'sleep 86400' || true"); got != pid {
			t.Fatalf("the bystander was process %s, and now is %q; events: %v", pid, got, s.Events(t, id))
		}
	}
}

// allocate is a command that fills so many MiB of memory.
func allocate(size int) string {
	return fmt.Sprintf(`python3 -c 'held = [b"x" * (1 << 20) for _ in range(%d)]'`, size)
}

func TestASandboxSeesItsOwnSize(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	sizes := []struct{ cpus, memory int }{{1, 256}}
	if !testing.Short() {
		sizes = append(sizes, struct{ cpus, memory int }{min(8, runtime.NumCPU()), 8192})
	}
	for _, size := range sizes {
		id := s.Create(t, "--cpus", strconv.Itoa(size.cpus), "--memory", fmt.Sprint(size.memory, "MiB"), "--disk", "1GiB")
		for _, when := range []string{"at first", "after a wake"} {
			got := strings.Fields(s.Exec(t, id, `nproc; free -m | awk '/^Mem/ {print $2}'; df -m --output=size / | tail -1`))
			if number(t, got[0]) != size.cpus || number(t, got[1]) != size.memory || number(t, got[2]) > 1024 || number(t, got[2]) < 900 {
				t.Errorf("%s, a sandbox of %+v and 1GiB of disk sees CPUs, MiB of memory and MiB of disk: %v", when, size, got)
			}
			s.CLI(t, "hibernate", id)
		}
	}
	s.Fails(t, "more than this host has", "create", "--cpus", strconv.Itoa(runtime.NumCPU()+1))
	s.Fails(t, "more than this host has", "create", "--memory", "1000GiB")
}

func TestRunningOutOfMemoryEndsOnlyThatCommand(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id, neighbour := s.Create(t, "--memory", "256MiB"), s.Create(t, "--memory", "256MiB")
	survived, neighbourSurvived := startWitness(t, s, id), startWitness(t, s, neighbour)
	for range 2 {
		s.Fails(t, "out of memory", "exec", id, "--", allocate(1024))
		s.Exec(t, id, allocate(160))
		survived()
		s.CLI(t, "hibernate", id) // The limit must come back with the sandbox.
	}
	neighbourSurvived()
}

func TestManyGreedyProcessesDoNotEndTheSandbox(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--memory", "256MiB")
	s.Try("exec", id, "--", fmt.Sprintf("for i in 1 2 3 4; do (%s && touch finished) & done; wait", allocate(1024)))
	s.Exec(t, id, "test ! -e finished")
	if sandbox := s.Inspect(t, id); sandbox.Get("memoryLostAt") != nil {
		t.Errorf("the whole sandbox was ended: %v", s.Events(t, id))
	}
}

func TestFilesDoNotCountAsMemory(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--memory", "128MiB")
	survived := startWitness(t, s, id)
	if got := s.Exec(t, id, "dd if=/dev/zero of=/tmp/big bs=1M count=400 status=none && cat /tmp/big | wc -c"); number(t, got) != 400*mib {
		t.Errorf("read back %s bytes", got)
	}
	survived()
}

func TestAFullDiskFailsOnlyTheWrite(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--disk", "64MiB")
	survived := startWitness(t, s, id)
	s.Exec(t, id, "echo kept >notes")
	for _, file := range []string{"big", "/scratch/big"} {
		s.Fails(t, "No space left", "exec", id, "--", "dd if=/dev/zero bs=1M count=100 of="+file)
	}
	s.CLI(t, "hibernate", id)
	survived()
	// A full sandbox must also boot, or nobody could clean it.
	s.CLI(t, "reboot", id)
	if got := s.Exec(t, id, "rm big && head -c 30M /dev/zero >again && cat notes"); got != "kept" {
		t.Errorf("notes = %q", got)
	}
}

func TestTooManyProcessesFailOnlyTheFork(t *testing.T) {
	t.Parallel()
	const forkUntilRefused = `python3 -c '
import os, signal
children = []
try:
    while len(children) < 200:
        children.append(os.fork() or signal.pause())
except BlockingIOError:
    print(len(children))
for child in children:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
'`
	s := harness.Shared(t)
	id := s.Create(t, "--processes", "40")
	survived := startWitness(t, s, id)
	// Root is held to it too, and so is a sandbox that has slept.
	for _, user := range []string{"user", "root"} {
		if made := number(t, s.CLI(t, "exec", id, "--user", user, "--", forkUntilRefused)); made < 30 || made > 40 {
			t.Errorf("%s made %d processes under a limit of 40", user, made)
		}
		s.CLI(t, "hibernate", id)
	}
	survived()
}

// The host's own counters are read, so the check holds however busy the machine is.
func TestCPUTimeIsCapped(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t, "--cpus", "1")
	s.Kill(t) // The limit must outlast the server that set it.
	s.Start(t)
	read := func(controller string, names ...string) []string {
		for _, name := range names {
			paths, _ := filepath.Glob(filepath.Join(s.Cgroup.Dir(controller), "torpor-*", "*", name))
			for _, path := range paths {
				if text, err := os.ReadFile(path); err == nil {
					return strings.Fields(string(text))
				}
			}
		}
		t.Fatalf("the sandbox's cgroup has none of %v", names)
		return nil
	}
	used := func() time.Duration {
		if s.Cgroup.V2() {
			return time.Duration(number(t, read("cpu", "cpu.stat")[1])) * time.Microsecond
		}
		return time.Duration(number(t, read("cpuacct", "cpuacct.usage")[0]))
	}
	if quota := read("cpu", "cpu.max", "cpu.cfs_quota_us")[0]; quota != "100000" {
		t.Errorf("the quota is %s microseconds in every 100000", quota)
	}
	start, before := time.Now(), used()
	s.Exec(t, id, "for i in 1 2 3; do timeout 2 sh -c 'while :; do :; done' & done; wait")
	if spent, elapsed := used()-before, time.Since(start); spent <= 0 || spent > elapsed+300*time.Millisecond {
		t.Errorf("one CPU gave %v of processor time in %v", spent, elapsed)
	}
}

// gVisor saves a deleted file through its own heap, which the sandbox's limit must not be held against.
func TestADeletedFileLargerThanMemorySurvivesHibernation(t *testing.T) {
	t.Parallel()
	memory, size := "128MiB", 300_000_000
	if *long {
		memory, size = "2GiB", 3_000_000_000
	}
	s := harness.Shared(t)
	id := s.Create(t, "--memory", memory)
	pid := s.Exec(t, id, fmt.Sprintf(`exec 7<>big && rm big && echo first >&7 &&
		dd if=/dev/zero bs=1M count=%d iflag=count_bytes status=none >&7 && echo last >&7 &&
		{ nohup sleep 86400 >/dev/null 2>&1 & echo $!; }`, size))
	s.CLI(t, "hibernate", id)
	got := s.Exec(t, id, fmt.Sprintf("cd /proc/%s/fd && head -c 6 7 && tail -c 5 7 && stat -Lc %%s 7", pid))
	if want := fmt.Sprint("first\nlast\n", size+11); got != want {
		t.Errorf("the file holds %q, want %q", got, want)
	}
}
