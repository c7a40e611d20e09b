package lifecycle

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"torpor/test/harness"
)

func TestSleepsAndWakesWithEverything(t *testing.T) {
	t.Parallel()
	// The path is longer than a socket's address can be.
	s := harness.StartWith(t, harness.Options{Data: filepath.Join(t.TempDir(), strings.Repeat("long", 30)), Flags: []string{"--no-spin"}})
	id := s.Create(t, "--auto-pause", "2s", "--hibernate-after", "5s", "--label", "agent=demo")
	s.Exec(t, id, "nohup python3 -m http.server 8000 > server.log 2>&1 &")
	pid := s.Exec(t, id, `echo "step 1 done" >> notes.txt; until curl -s localhost:8000 > /dev/null; do sleep 0.1; done; pgrep -x python3`)

	s.WaitState(t, id, "hibernated")
	s.WaitNoGuests(t)
	s.Restart(t)
	s.WantState(t, id, "hibernated")
	s.WantOutput(t, id, "cat notes.txt && curl -s localhost:8000 > /dev/null && echo server up; pgrep -x python3", "step 1 done\nserver up\n"+pid)

	var story []string
	for _, event := range s.Events(t, id) {
		if event.Number("durationMs") <= 0 {
			t.Errorf("event has no duration: %v", event)
		}
		story = append(story, event.String("type")+"/"+event.String("cause"))
	}
	if got := strings.Join(story, " "); !strings.HasPrefix(got, "create/user ") || !strings.Contains(got, "pause/idle hibernate/idle wake/request") {
		t.Errorf("events are %s", got)
	}
	if first, created := s.Events(t, id)[0].Time("time"), s.Inspect(t, id).Time("createdAt"); first.Sub(created).Abs() >= time.Microsecond {
		t.Errorf("created at %v, but its events begin at %v", created, first)
	}
	if strings.Contains(s.Log(), "cannot ") {
		t.Error("the server logged a failure")
	}
}

func TestFiftyHibernationsMatchAModel(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	s.StartCounter(t, id)
	s.Exec(t, id, "mkdir work")
	files := map[string]string{}
	const listing = "cd work; grep -r . | LC_ALL=C sort; "
	model := func() (lines string) {
		for _, name := range slices.Sorted(maps.Keys(files)) {
			lines += name + ":" + files[name] + "\n"
		}
		return lines
	}
	for round := 1; round <= 50; round++ {
		want := fmt.Sprint(model(), round)
		added, edited, deleted := fmt.Sprintf("f%02d", round), fmt.Sprintf("f%02d", round-1), fmt.Sprintf("f%02d", round/2-1)
		files[added], files[edited] = "new", fmt.Sprint("edited", round)
		delete(files, deleted)
		change := fmt.Sprintf("; echo new > %s; echo %s > %s; rm -f %s", added, files[edited], edited, deleted)
		s.WantOutput(t, id, listing+harness.CountLine+change, want)
		s.CLI(t, "hibernate", id)
	}
	s.WantState(t, id, "hibernated")
	s.WantOutput(t, id, listing+harness.CountLine, model()+"51")
}

func TestRacingRequestsShareOneWakeAndRunOnce(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--auto-pause", "never")
	s.CLI(t, "hibernate", id)
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			if result := s.Try("exec", id, "--", "echo ran >> log"); result.Code != 0 {
				t.Error(result)
			}
		})
	}
	callers.Wait()
	s.WantOutput(t, id, "wc -l < log", "16")
	if wakes := s.EventsOfType(t, id, "wake"); len(wakes) != 1 {
		t.Errorf("got wakes %v, want one", wakes)
	}
}

func TestCommandsGetNoErrorFromTransitions(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	s.StartCounter(t, id)
	done := make(chan struct{})
	var sleeper sync.WaitGroup
	defer sleeper.Wait()
	defer close(done)
	sleeper.Go(func() {
		for round := 0; ; round++ {
			select {
			case <-done:
				return
			default:
			}
			if result := s.Try([]string{"hibernate", "resume", "pause", "resume"}[round%4], id); result.Code != 0 {
				t.Error(result)
			}
		}
	})
	for count := 1; count <= 8; count++ {
		s.WantCount(t, id, count)
	}
}

func TestFilesOnlyAndRebootKeepFiles(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	for i, command := range [][]string{{"hibernate", id, "--files-only"}, {"reboot", id}} {
		s.StartCounter(t, id)
		s.Exec(t, id, fmt.Sprintf("echo %d | tee notes /tmp/notes /scratch/notes", i))
		s.CLI(t, command...)
		s.WantCount(t, id, 0)
		s.WantOutput(t, id, "cat notes /tmp/notes /scratch/notes | xargs", fmt.Sprint(i, i, i))
	}
	if lost := s.EventsOfType(t, id, "memory-lost"); len(lost) > 0 {
		t.Errorf("memory that was given up is reported as lost: %v", lost)
	}
}

func TestNameMakesCreateIdempotent(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	results := make([]harness.Result, 5)
	var callers sync.WaitGroup
	for i := range results {
		callers.Go(func() { results[i] = s.Try("create", "--name", "only-one", "--label", "test=idempotent") })
	}
	callers.Wait()
	listed := s.CLI(t, "ls", "-q", "--label", "test=idempotent")
	for _, result := range results {
		if result.Code != 0 || result.Stdout != listed+"\n" {
			t.Errorf("create gave %v, and the list is %q", result, listed)
		}
	}
	s.CLI(t, "rm", "only-one")
	if again := s.Create(t, "--name", "only-one"); again == listed {
		t.Error("a deleted sandbox's id came back")
	}
}
