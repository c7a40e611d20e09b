package snapshots

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"torpor/test/harness"
)

const heldSum = "cksum </dev/shm/held"

// overwrite puts random bytes in a file in memory, and returns the file's checksum.
func overwrite(t *testing.T, s *harness.Server, id string, atMiB, mib int) string {
	t.Helper()
	return s.Exec(t, id, fmt.Sprintf("dd if=/dev/urandom of=/dev/shm/held bs=1M seek=%d count=%d conv=notrunc status=none; %s", atMiB, mib, heldSum))
}

// packedMiB is the size of the server's packs of pages, each counted once.
func packedMiB(s *harness.Server) (total int64) {
	paths, _ := filepath.Glob(filepath.Join(s.Data, "memory", "*", "pack-*"))
	var seen []os.FileInfo
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && !slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			seen = append(seen, info)
			total += info.Size()
		}
	}
	return total >> 20
}

func TestSavesShareWhatHasNotChanged(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t, "--auto-pause", "never")
	overwrite(t, s, id, 0, 96)
	first := s.CLI(t, "snapshot", "create", id)
	whole := packedMiB(s)

	secondSum := overwrite(t, s, id, 10, 2)
	second := s.CLI(t, "snapshot", "create", id)
	s.CLI(t, "hibernate", id)
	lastSum := overwrite(t, s, id, 11, 2)
	s.CLI(t, "hibernate", id)
	if all := packedMiB(s); whole < 96 || all > whole+32 {
		t.Errorf("the first save has %d MiB of pages, and three more bring that to %d", whole, all)
	}

	s.CLI(t, "snapshot", "rm", first)
	s.WantOutput(t, id, heldSum, lastSum)
	s.CLI(t, "rm", id)
	child := s.CLI(t, "create", "--snapshot", second)
	s.CLI(t, "snapshot", "rm", second)
	s.WantOutput(t, child, heldSum, secondSum)
}

// residentMiB is the memory that the guests' kernels have been given for their guests' pages.
func residentMiB(s *harness.Server) (total int64) {
	pids, _ := filepath.Glob(filepath.Join(s.Data, "run", "guests", "*", "pid"))
	for _, path := range pids {
		pid, _ := os.ReadFile(path)
		fds, _ := filepath.Glob("/proc/" + string(pid) + "/fd/*")
		for _, fd := range fds {
			target, _ := os.Readlink(fd)
			if info, err := os.Stat(fd); err == nil && strings.Contains(target, "runsc-memory") {
				total += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
		}
	}
	return total >> 20
}

func TestAForkLoadsOnlyWhatItTouches(t *testing.T) {
	t.Parallel()
	s := harness.StartWith(t, harness.Options{Flags: []string{"--pool", "0"}})
	id := s.Create(t, "--auto-pause", "never")
	sum := overwrite(t, s, id, 0, 96)
	child := s.CLI(t, "fork", id)
	s.CLI(t, "rm", id)
	if used, _ := strconv.Atoi(s.Exec(t, child, "awk '/MemTotal/ {all = $2} /MemFree/ {print int((all - $2) / 1024)}' /proc/meminfo")); used < 96 {
		t.Errorf("the fork says that it uses %d MiB", used)
	}
	// A save loads nothing either.
	snapshot := s.CLI(t, "snapshot", "create", child)
	if resident := residentMiB(s); resident == 0 || resident > 48 {
		t.Errorf("the fork holds %d MiB", resident)
	}

	// Without its base, a save must load all that it had left on disk.
	if err := os.RemoveAll(filepath.Join(s.Data, "bases")); err != nil {
		t.Fatal(err)
	}
	s.CLI(t, "hibernate", child)
	s.WantOutput(t, child, heldSum, sum)
	s.WantOutput(t, s.CLI(t, "create", "--snapshot", snapshot), heldSum, sum)
}

// A guest is saved as its launch says, so one that seems older gets an image of format 1.
func TestAGuestOfAnOlderEngineIsSavedWhole(t *testing.T) {
	t.Parallel()
	s := harness.StartWith(t, harness.Options{Flags: []string{"--pool", "0"}})
	id := s.Create(t)
	sum := overwrite(t, s, id, 0, 4)
	s.Kill(t)
	harness.Rewrite(t, filepath.Join(s.Data, "run", "guests", s.Guests()[0], "launch.json"), func(launch []byte) []byte {
		return bytes.Replace(launch, []byte("dev.torpor.packs-pages"), []byte("dev.torpor.unknown"), 1)
	})
	s.Start(t)
	imageFile(t, s, id, "pages.img")
	s.WantOutput(t, s.CLI(t, "fork", id), heldSum, sum)
	s.WantOutput(t, id, heldSum, sum)
}
