package archive

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/test/harness"
)

// trace lists the fault points that the server has come to, in order.
func (s faulty) trace(t *testing.T) []string {
	text, err := os.ReadFile(filepath.Join(s.dir, "trace"))
	must(t, err)
	return strings.Fields(string(text))
}

func TestAPauseIsCopiedAtOnceAndAWakeWaitsForTheInterval(t *testing.T) {
	t.Parallel()
	options, dir := withFaults(t, newBucket(t).options("--archive-every", "1h"))
	s := faulty{start(t, options), dir}
	woken, witness := newWork(t, s.Server, "--auto-pause", "never"), newWork(t, s.Server, "--auto-pause", "never")
	s.CLI(t, "archive", "sync")
	copiedAt := s.Inspect(t, woken.id).Time("archivedAt")
	captures := func() int {
		return len(slices.DeleteFunc(s.trace(t), func(point string) bool { return point != "archive.capture" }))
	}
	before := captures()
	s.arm(t, "archive.capture", "stall")
	s.CLI(t, "hibernate", woken.id)
	harness.Until(t, "a copy is due", func() bool { return captures() > before })
	woken.check(t, s.Server)
	must(t, os.Remove(filepath.Join(dir, "archive.capture")))

	s.Exec(t, witness.id, changeFiles)
	written := time.Now()
	s.CLI(t, "pause", witness.id)
	harness.Until(t, "the paused one is copied", func() bool { return s.Inspect(t, witness.id).Time("archivedAt").After(written) })
	if at := s.Inspect(t, woken.id).Time("archivedAt"); !at.Equal(copiedAt) {
		t.Errorf("it was copied at %v, while awake", at)
	}
}

func TestANapTooShortForACopyDoesNotPutItOff(t *testing.T) {
	t.Parallel()
	options, dir := withFaults(t, newBucket(t).options("--archive-every", "2s"))
	s := faulty{start(t, options), dir}
	w := newWork(t, s.Server, "--auto-pause", "never")
	s.CLI(t, "archive", "sync")
	before := len(s.trace(t))
	s.arm(t, "archive.capture", "stall")
	s.Exec(t, w.id, "date >/tmp/later")
	harness.Until(t, "a copy is due", func() bool { return slices.Contains(s.trace(t)[before:], "archive.capture") })
	s.CLI(t, "hibernate", w.id)
	w.check(t, s.Server)
	must(t, os.Remove(filepath.Join(dir, "archive.capture")))

	harness.Until(t, "it is copied", func() bool { return slices.Contains(s.trace(t)[before:], "archive.captured") })
	trace := s.trace(t)[before:]
	if slices.Contains(trace[slices.Index(trace, "archive.capture")+1:slices.Index(trace, "archive.captured")], "archive.capture") {
		t.Error("the copy that was due waited for another interval")
	}
}
