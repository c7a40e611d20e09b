package archive

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"torpor/test/harness"
)

// A round of work, hibernation, copy, eviction and fetch passes all of these fault points, but only
// the first round uploads an engine. Each row is broken in one round, at most once in each job.
var roundPoints = [][]string{
	{"archive.tree", "evict.verified", "fetch.chunk"},
	{"archive.capture", "evict.commit", "fetch.place"},
	{"archive.captured", "evict.committed", "fetch.commit"},
	{"archive.chunk", "fetch.committed"},
	{"archive.manifest", "archive.ran"},
	{"archive.record"},
	{"archived.commit"},
	{"archived.committed", "collect.delete"},
}

var (
	recoveryPoints = []string{"recover.claim", "recover.record"}
	archivePoint   = regexp.MustCompile(`^(archived?|evict|fetch|collect)\.`)
)

// faulty is a server that may die at any moment, and is then started again.
type faulty struct {
	*harness.Server
	dir string
}

func withFaults(t *testing.T, options harness.Options) (_ harness.Options, dir string) {
	dir = t.TempDir()
	options.Faults, options.Env = true, append(options.Env, "TORPOR_FAULTS="+dir)
	return options, dir
}

func (s faulty) arm(t *testing.T, point, action string) {
	must(t, os.WriteFile(filepath.Join(s.dir, point), []byte(action), 0o600))
}

func (s faulty) isArmed(point string) bool {
	_, err := os.Stat(filepath.Join(s.dir, point))
	return err == nil
}

// insist runs a command until it succeeds with output that holds a text, as a patient client would.
func (s faulty) insist(t *testing.T, text string, args ...string) (output string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if !s.Running() {
			if err := s.TryStart(); err != nil {
				return err
			}
		}
		result := s.Try(args...)
		if output = strings.TrimRight(result.Stdout, "\n"); result.Code != 0 || !strings.Contains(output, text) {
			return fmt.Errorf("torpor %v: %v", args, result)
		}
		return nil
	})
	return output
}

func (s faulty) round(t *testing.T, w *work) {
	t.Helper()
	w.files = s.insist(t, "", "exec", w.id, "--", changeFiles)
	s.insist(t, "", "hibernate", w.id)
	s.insist(t, `"evicted": true`, "inspect", w.id, "--json")
	// Collection has its own clock, and a death in the middle of the wake would rightly lose memory.
	harness.Until(t, "collection has met its fault", func() bool {
		met := !s.isArmed("collect.delete")
		s.insist(t, "", "ls")
		return met
	})
	expect(t, "files and memory", s.insist(t, "", "exec", w.id, "--", readWork), w.files+"\n"+w.memory)
}

func TestEveryStepMayFail(t *testing.T)           { testFaults(t, "fail") }
func TestTheServerMayDieAtEveryStep(t *testing.T) { testFaults(t, "kill") }

func testFaults(t *testing.T, action string) {
	t.Parallel()
	b := newBucket(t)
	options, dir := withFaults(t, b.options(evictAll, "--archive-collect-every", "1s"))
	s := faulty{start(t, options), dir}
	w, doomed := newWork(t, s.Server), newWork(t, s.Server)
	s.CLI(t, "hibernate", doomed.id, "--files-only")
	waitEvicted(t, s.Server, doomed.id)

	s.arm(t, "archive.forget", action)
	s.Try("rm", doomed.id)
	if action == "kill" {
		s.WaitExit(t)
		s.Start(t)
	}
	s.Fails(t, "no sandbox", "inspect", doomed.id)
	harness.Until(t, "its manifest is gone", func() bool { return !s.isArmed("archive.forget") && !b.has(t, "sandboxes/"+doomed.id) })

	for _, points := range roundPoints {
		t.Run(strings.Join(points, ","), func(t *testing.T) {
			for _, point := range points {
				s.arm(t, point, action)
			}
			for rounds := 0; slices.ContainsFunc(points, s.isArmed); rounds++ {
				if rounds == 20 {
					t.Fatal("a point is never reached")
				}
				s.round(t, &w)
			}
			s.insist(t, "", "ls")
			w.check(t, s.Server)
			waitLocalFiles(t, s.Server, 2, 0)
		})
	}
	s.CLI(t, "hibernate", w.id)
	s.WaitNoGuests(t)
	s.Stop(t)
	for _, point := range slices.Compact(slices.Sorted(slices.Values(s.trace(t)))) {
		if archivePoint.MatchString(point) && !slices.Contains(slices.Concat(roundPoints...), point) && point != "archive.forget" {
			t.Errorf("the fault point %s is not tested", point)
		}
	}

	next := faulty{harness.New(t, options), dir}
	for _, point := range recoveryPoints {
		next.arm(t, point, action)
		if err := next.TryStart(); err == nil || next.isArmed(point) {
			t.Fatalf("the start did not end at %s: %v", point, err)
		}
	}
	next.Start(t)
	w.check(t, next.Server)
}
