package cli

import (
	"net/http"
	"testing"

	"torpor/test/harness"
)

// sizeLine prints what a guest sees: its CPUs in three ways, its memory and half of it in MiB, and its two disks in GiB.
const sizeLine = `echo $(nproc) $(getconf _NPROCESSORS_ONLN) $(grep -c ^processor /proc/cpuinfo) $(free -m | awk '/Mem/ {print $2}') \
	$(df -BM --output=size /dev/shm | tail -1) $(df -BG --output=size / /scratch | tail -2)`

// holdMemory holds so many MiB, until the file stop exists.
const holdMemory = `python3 -c 'import os, sys, time
held = os.urandom(1 << 20) * int(sys.argv[1])
open("holding", "w")
while not os.path.exists("stop"): time.sleep(0.1)' `

func TestResizeKeepsAllElse(t *testing.T) {
	s, id := newSandbox(t, "--cpus", "1", "--memory", "256M", "--disk", "64M", "--auto-pause", "never")
	s.StartCounter(t, id)
	url := s.CLI(t, "url", id, "8000")
	s.WantOutput(t, id, sizeLine, "1 1 1 256 128M 1G 1G")
	s.Exec(t, id, "exec 3> held; echo before >&3; mkfifo go; (cat go >&3) &> /dev/null & echo kept > /scratch/note")
	s.Fails(t, "No space left", "exec", id, "--", "cat /dev/urandom > full")
	sum := s.Exec(t, id, "sha256sum full; stat -c %i full")
	want(t, "too much memory", s.Try("exec", id, "--", "touch stop;"+holdMemory+"400").Code != 0, true)

	s.CLI(t, "update", id, "--cpus", "2", "--memory", "1G", "--disk", "4G")
	want(t, "size", s.WantState(t, id, "running").Number("resources.diskBytes"), 4<<30)
	s.WantOutput(t, id, sizeLine, "2 2 2 1024 512M 4G 4G")
	s.WantOutput(t, id, "sha256sum full; stat -c %i full", sum)
	s.WantOutput(t, id, "head -c 100M /dev/zero > more; echo after > go; until grep -q after held; do sleep 0.1; done; cat held /scratch/note", "before\nafter\nkept")
	s.WantCount(t, id, 1)
	want(t, "URL", s.CLI(t, "url", id, "8000"), url)

	// Refusals change nothing, and put nothing to sleep.
	s.Exec(t, id, "rm -f stop holding;"+holdMemory+"400 &> /dev/null & until [ -e holding ]; do sleep 0.1; done")
	events := len(s.Events(t, id))
	s.Fails(t, "its processes need", "update", id, "--memory", "256M", "--label", "half=done")
	s.Fails(t, "cannot shrink", "update", id, "--disk", "1G")
	s.Fails(t, "more than this host has", "update", id, "--cpus", "9999")
	s.Fails(t, "at least 128MiB", "update", id, "--memory", "1M")
	s.Fails(t, "can go down only", "update", id, "--processes", "16")
	want(t, "events", len(s.Events(t, id)), events)
	s.CLI(t, "hibernate", id)
	s.Fails(t, "its processes need", "update", id, "--memory", "256M")
	s.Exec(t, id, "touch stop; while pgrep -x python3; do sleep 0.1; done")

	for _, sleep := range []string{"pause", "hibernate"} {
		s.CLI(t, sleep, id)
		s.CLI(t, "update", id, "--cpus", "1", "--memory", "256M", "--disk", map[string]string{"pause": "5G", "hibernate": "6G"}[sleep])
		s.WantState(t, id, "hibernated")
	}
	s.WantOutput(t, id, sizeLine, "1 1 1 256 128M 6G 6G")
	s.WantCount(t, id, 2)
	s.Fails(t, "out of memory", "exec", id, "--", holdMemory+"400")

	// A copy may ask for a size of its own, and so may E2B's connect.
	snapshot := s.CLI(t, "snapshot", "create", id)
	defer s.CLI(t, "snapshot", "rm", snapshot)
	s.Fails(t, "cannot shrink", "create", "--snapshot", snapshot, "--disk", "1G")
	copied := s.Create(t, "--snapshot", snapshot, "--cpus", "2", "--memory", "512M", "--disk", "8G")
	s.WantOutput(t, copied, sizeLine, "2 2 2 512 256M 8G 8G")
	s.WantCount(t, copied, 3)
	want(t, "connect", s.HTTP(t, "POST", "/sandboxes/"+id+"/connect", harness.Object{"cpuCount": 2, "memoryMB": 768}).Status, http.StatusOK)
	s.WantOutput(t, id, sizeLine, "2 2 2 768 384M 6G 6G")
	s.WantCount(t, id, 3)
}

func TestChangingVariablesHooksAndTheName(t *testing.T) {
	s, id := newSandbox(t, "--name", "first-name", "-e", "KEPT=1", "-e", "GONE=1", "--on-pause", "echo old >> hooks", "--on-start", "true")
	for _, sleep := range []string{"resume", "pause", "hibernate"} {
		state := s.CLI(t, sleep, id)
		want(t, "state", s.CLI(t, "update", id, "-e", "WHILE="+sleep, "--remove-env", "GONE", "--on-pause", "", "--on-resume", "echo new >> hooks"), state)
		s.WantOutput(t, id, "echo $KEPT ${GONE:-unset} $WHILE", "1 unset "+sleep)
	}
	s.WantOutput(t, id, "cat hooks", "new\nnew")
	want(t, "the hook that was left out", s.Inspect(t, id).String("hooks.onStart"), "true")

	s.CLI(t, "update", "first-name", "--name", "second-name")
	want(t, "by its new name", s.Inspect(t, "second-name").String("id"), id)
	s.Fails(t, "no sandbox", "inspect", "first-name")
	other := s.Create(t, "--name", "first-name")
	s.Fails(t, "already names sandbox "+id, "update", other, "--name", "second-name")
	s.Fails(t, "already names sandbox "+id, "update", other, "--name", id)
	s.Fails(t, "not a valid name", "update", other, "--name", "a b")
	s.Fails(t, "hook-timeout must be at most", "update", other, "--hook-timeout", "1h")
	wantIn(t, s.CLI(t, "usage", "second-name"), "second-name")
}
