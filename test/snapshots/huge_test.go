package snapshots

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"torpor/test/harness"
)

// filler holds 420 MiB. Asked, it reads a byte of every huge page before anything else, as a
// collector would, and then gives its checksum.
const filler = `
import mmap, os, zlib
memory = mmap.mmap(-1, 420 << 20, flags=mmap.MAP_PRIVATE)
for at in range(0, len(memory), 1 << 20):
    memory[at:at + (1 << 20)] = os.urandom(4096) * 256
while True:
    open("/tmp/ask").read()
    memory[::-(2 << 20)]
    with open("/tmp/answer", "w") as answer:
        answer.write(str(zlib.crc32(memory)))
`

var hugeMapped = regexp.MustCompile(`ShmemPmdMapped: +(\d+) kB`)

// hugeMiB is the memory that the guests' kernels hold in huge pages.
func hugeMiB(s *harness.Server) (total int) {
	pids, _ := filepath.Glob(filepath.Join(s.Data, "run", "guests", "*", "pid"))
	for _, path := range pids {
		pid, _ := os.ReadFile(path)
		rollup, _ := os.ReadFile("/proc/" + string(pid) + "/smaps_rollup")
		if match := hugeMapped.FindSubmatch(rollup); match != nil {
			kib, _ := strconv.Atoi(string(match[1]))
			total += kib >> 10
		}
	}
	return total
}

func hostAllowsHugePages() bool {
	enabled, err := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled")
	shared, _ := os.ReadFile("/sys/kernel/mm/transparent_hugepage/shmem_enabled")
	return err == nil && !strings.Contains(string(enabled), "[never]") && !strings.Contains(string(shared), "[deny]")
}

func TestFilledMemoryHasHugePagesAndCountsOnce(t *testing.T) {
	t.Parallel()
	s := harness.StartWith(t, harness.Options{Flags: []string{"--pool", "0"}})
	id := s.Create(t, "--memory", "512M", "--auto-pause", "never")
	const ask = "echo >/tmp/ask; timeout 60 cat /tmp/answer"
	sum := s.Exec(t, id, "mkfifo /tmp/ask /tmp/answer; python3 -c '"+filler+"' &>/dev/null &\n"+ask)
	for _, when := range []string{"at first", "after a wake"} {
		// A host whose memory is in pieces has fewer to give.
		if huge := hugeMiB(s); (huge > 0) != hostAllowsHugePages() {
			t.Errorf("%s, the guest has %d MiB in huge pages", when, huge)
		} else {
			t.Logf("%s: %d MiB in huge pages", when, huge)
		}
		s.CLI(t, "hibernate", id)
		s.WantOutput(t, id, ask, sum)
	}
}

func TestSparseMemoryCostsOnlyWhatIsTouched(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t, "--memory", "256M")
	s.WantOutput(t, id, `python3 -c '
import mmap
for kind in mmap.MAP_PRIVATE, mmap.MAP_SHARED:
    memory = mmap.mmap(-1, 1 << 30, flags=kind)
    memory[:8 << 20] = b"x" * (8 << 20)
    for at in range(0, len(memory), 256 << 10):
        memory[at] = 1
print("fits")'`, "fits")
}
