package faults

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"torpor/test/harness"
)

// stallAt holds the server at a fault point until release is called.
func (r *rig) stallAt(t *testing.T, point string) (release func()) {
	t.Helper()
	order := filepath.Join(r.orders, point)
	writeFile(t, order, "stall")
	release = func() { _ = os.Remove(order) }
	t.Cleanup(release)
	return release
}

func (r *rig) reached(point string) bool { return slices.Contains(r.passed(), step{point: point}) }

// A starting server removes the files that the last one left half written. A hibernation that is
// overdue must not have begun by then, or its image would be taken for one of those.
func TestRestartWithOverdueClocksLosesNoMemory(t *testing.T) {
	t.Parallel()
	const hibernateAfter = 3 * time.Second
	r := newRig(t)
	sleepers := []*subject{r.subject, newSubject(t, r.Server), newSubject(t, r.Server)}
	for _, s := range sleepers {
		s.wantIntact(t, r.word())
		r.CLI(t, "pause", s.id)
	}
	finishSaves := r.stallAt(t, "save.checkpointed")
	for _, s := range sleepers {
		r.CLI(t, "update", s.id, "--hibernate-after", hibernateAfter.String())
	}
	r.Kill(t)
	time.Sleep(hibernateAfter)

	writeFile(t, filepath.Join(r.orders, "trace"), "")
	finishTidying := r.stallAt(t, "startup.tidy")
	started := make(chan error, 1)
	go func() { started <- r.TryStart() }()
	harness.Until(t, "the server is about to tidy", func() bool { return r.reached("startup.tidy") })
	// The server does not say that it will begin no save, so it is given the time to begin one.
	for deadline := time.Now().Add(hibernateAfter); time.Now().Before(deadline) && !r.reached("save.checkpointed"); {
		time.Sleep(10 * time.Millisecond)
	}
	if r.reached("save.checkpointed") {
		t.Error("a hibernation began before the server had removed its leftovers")
	}
	finishTidying()
	if err := <-started; err != nil {
		t.Fatal(err)
	}
	finishSaves()
	for _, s := range sleepers {
		r.WaitState(t, s.id, "hibernated")
		s.wantIntact(t, r.word())
	}
}

func TestWorkBeforeACrashOfTheServerGetsItsSnapshot(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t, "--snapshot-every", "1h")
	s.Exec(t, id, "echo work >notes")
	s.Kill(t)
	s.Start(t)
	s.CLI(t, "hibernate", id)
	if snapshots := s.List(t, "snapshot", "ls"); len(snapshots) != 1 {
		t.Errorf("it has the snapshots %v, want one", snapshots)
	}
}
