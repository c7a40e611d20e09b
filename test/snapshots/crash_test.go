package snapshots

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"torpor/test/harness"
)

// loss checks that a sandbox boots from its files, and that its user is told why.
type loss struct {
	*harness.Server
	t     *testing.T
	id    string
	count int
}

func newLoss(t *testing.T) *loss {
	s := harness.Start(t)
	return &loss{Server: s, t: t, id: s.Create(t, "--on-start", "echo >> boots")}
}

func (l *loss) after(fault func(), reason string) {
	l.t.Helper()
	l.count++
	l.StartCounter(l.t, l.id)
	l.Exec(l.t, l.id, fmt.Sprint("echo ", l.count, " > notes"))
	fault()
	l.WantOutput(l.t, l.id, "cat notes; wc -l < boots; "+harness.CountLine, fmt.Sprintf("%d\n%d\n0", l.count, l.count+1))
	lost := l.EventsOfType(l.t, l.id, "memory-lost")
	if len(lost) != l.count || !strings.Contains(lost[l.count-1].String("detail"), reason) || l.Inspect(l.t, l.id).Time("memoryLostAt").IsZero() {
		l.t.Fatalf("want loss %d reported as %q, got %v", l.count, reason, lost)
	}
}

func (l *loss) killKernels() {
	for _, process := range l.Held().Processes {
		if pid, _ := strconv.Atoi(strings.Fields(process)[0]); strings.Contains(process, "runsc-sandbox") {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

func TestCrashCostsOnlyMemory(t *testing.T) {
	t.Parallel()
	l := newLoss(t)
	l.after(l.killKernels, "kernel")
	l.after(func() { l.CLI(t, "pause", l.id); l.killKernels() }, "kernel")
	l.after(func() { l.PowerOff(t); l.Start(t) }, "")
}

// imageFile hibernates a server's one sandbox, and returns the one file of its memory image that matches name.
func imageFile(t *testing.T, s *harness.Server, id, name string) (path string) {
	s.CLI(t, "hibernate", id)
	harness.Until(t, "one memory image remains", func() bool {
		found, _ := filepath.Glob(filepath.Join(s.Data, "memory", "*", name))
		path = strings.Join(found, "")
		return len(found) == 1
	})
	return path
}

func flipBit(content []byte) []byte {
	content[len(content)/2] ^= 1
	return content
}

func TestDamagedMemoryIsDetected(t *testing.T) {
	t.Parallel()
	l := newLoss(t)
	for _, name := range []string{"pack-*", "pages.index", "checkpoint.img", "manifest.json"} {
		l.after(func() { harness.Rewrite(t, imageFile(t, l.Server, l.id, name), flipBit) }, strings.TrimSuffix(name, "*"))
	}
	l.after(func() {
		harness.Rewrite(t, imageFile(t, l.Server, l.id, "pack-*"), func(content []byte) []byte { return content[:len(content)/2] })
	}, "bytes instead of")
}

func TestDamageInLargeMemoryIsFoundWhileItLoads(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t)
	s.Exec(t, id, "yes | head -c 300M > /dev/shm/large; echo kept > notes")
	harness.Rewrite(t, imageFile(t, s, id, "pack-*"), flipBit)
	s.Try("resume", id)
	if detail := s.WaitEvent(t, id, "memory-lost").String("detail"); !strings.Contains(detail, "pack-") {
		t.Errorf("the event says %q", detail)
	}
	s.WantOutput(t, id, "ls /dev/shm; cat notes", "kept")
}

func TestDamagedDiskIsReportedAndKept(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t, "--disk", "64MiB")
	s.StartCounter(t, id)
	s.Exec(t, id, "echo a-line-to-find-the-disk-by > notes")
	s.CLI(t, "hibernate", id)
	images, _ := filepath.Glob(filepath.Join(s.Data, "disks", "*"))
	var disk string
	for _, image := range images {
		if info, err := os.Stat(image); err == nil && info.Size() <= 64<<20 {
			if content, _ := os.ReadFile(image); bytes.Contains(content, []byte("a-line-to-find-the-disk-by")) {
				disk = image
			}
		}
	}
	spoilMagic := func(content []byte) []byte {
		content[1024+0x38] ^= 0xff
		return content
	}
	harness.Rewrite(t, disk, spoilMagic)
	s.Fails(t, "damaged", "exec", id, "--", "true")
	if problem := s.WantState(t, id, "hibernated").String("problem"); !strings.Contains(problem, "damaged") {
		t.Errorf("inspect gives the problem as %q", problem)
	}
	harness.Rewrite(t, disk, spoilMagic)
	s.WantOutput(t, id, "cat notes; "+harness.CountLine, "a-line-to-find-the-disk-by\n1")
}
