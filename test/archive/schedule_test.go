package archive

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"torpor/test/harness"
)

// trace lists the fault points that the server has come to, in order.
func (s faulty) trace(t *testing.T) []string {
	text, err := os.ReadFile(filepath.Join(s.dir, "trace"))
	must(t, err)
	return strings.Fields(string(text))
}

// withCopiesHeld starts a server whose first background copy waits for release.
func withCopiesHeld(t *testing.T, flags ...string) (s faulty, awaitDue, release func()) {
	options, dir := withFaults(t, newBucket(t).options(flags...))
	s = faulty{start(t, options), dir}
	s.arm(t, "archive.capture", "stall")
	awaitDue = func() {
		harness.Until(t, "a copy is due", func() bool { return slices.Contains(s.trace(t), "archive.capture") })
	}
	return s, awaitDue, func() { must(t, os.Remove(filepath.Join(dir, "archive.capture"))) }
}

func TestASandboxThatWakesBeforeItsCopyWaitsForTheInterval(t *testing.T) {
	t.Parallel()
	s, awaitDue, release := withCopiesHeld(t, "--archive-every", "1h")
	woken, witness := newWork(t, s.Server, "--hibernate-after", "never"), newWork(t, s.Server, "--hibernate-after", "never")
	s.CLI(t, "hibernate", woken.id)
	awaitDue()
	woken.check(t, s.Server)
	release()

	s.CLI(t, "hibernate", witness.id)
	waitEvent(t, s.Server, witness.id, "copied files and memory")
	if at := s.Inspect(t, woken.id).Time("archivedAt"); !at.IsZero() {
		t.Errorf("it was copied at %v, while awake", at)
	}
}

func TestANapTooShortForACopyDoesNotPutItOff(t *testing.T) {
	t.Parallel()
	s, awaitDue, release := withCopiesHeld(t, "--archive-every", "2s")
	w := newWork(t, s.Server)
	awaitDue()
	s.CLI(t, "hibernate", w.id)
	w.check(t, s.Server)
	release()

	waitEvent(t, s.Server, w.id, "copied files")
	trace := s.trace(t)
	if slices.Contains(trace[slices.Index(trace, "archive.capture")+1:slices.Index(trace, "archive.captured")], "archive.capture") {
		t.Error("the copy that was due waited for another interval")
	}
}
