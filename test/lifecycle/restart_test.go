package lifecycle

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"torpor/test/harness"
)

func expire(t *testing.T, s *harness.Server) string {
	t.Helper()
	created := s.HTTP(t, "POST", "/sandboxes", map[string]any{"templateID": "base", "timeout": 600, "autoPause": false})
	id := created.Object(t).String("sandboxID")
	s.StartCounter(t, id)
	s.HTTP(t, "POST", "/sandboxes/"+id+"/timeout", map[string]any{"timeout": 1})
	s.WaitEvent(t, id, "expire")
	return id
}

func TestEveryStateSurvivesKillOfTheServer(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	ids := map[string]string{"expired": expire(t, s)}
	for state, command := range map[string]string{"running": "resume", "paused": "pause", "hibernated": "hibernate"} {
		ids[state] = s.Create(t, "--auto-pause", "never")
		s.StartCounter(t, ids[state])
		s.CLI(t, command, ids[state])
	}
	idler, sleeper := s.Create(t, "--auto-pause", "300ms"), s.Create(t)
	s.CLI(t, "hibernate", sleeper)
	s.WaitState(t, idler, "paused")

	s.Kill(t)
	s.Start(t)
	for state, id := range ids {
		s.WantState(t, id, state)
	}
	s.Fails(t, "torpor recover", "exec", ids["expired"], "--", "true")
	s.CLI(t, "recover", ids["expired"])
	for _, id := range ids {
		s.WantCount(t, id, 1)
		s.CLI(t, "rm", id)
	}
	s.WantOutput(t, idler, "echo awake", "awake")
	s.CLI(t, "rm", idler, sleeper)
	if wakes := s.EventsOfType(t, sleeper, "wake"); len(wakes) > 0 {
		t.Errorf("deleting a sleeper woke it: %v", wakes)
	}
	s.WaitNoGuests(t)
}

func TestShutdownHibernatesAllAndWorkGoesOn(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	idle, paused, working := s.Create(t), s.Create(t), s.Create(t)
	for _, id := range []string{idle, paused, working} {
		s.StartCounter(t, id)
	}
	s.CLI(t, "pause", paused)
	s.CLI(t, "keep-awake", working, "--for", "1h")
	s.Restart(t)

	s.WaitState(t, working, "running")
	s.WantState(t, paused, "hibernated")
	for _, id := range []string{idle, paused, working} {
		if cause := s.WaitEvent(t, id, "hibernate").String("cause"); cause != "shutdown" {
			t.Errorf("cause is %q, want shutdown", cause)
		}
		s.WantCount(t, id, 1)
	}
}

func TestExpiredSandboxIsDeletedAfterItsRetention(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--expired-retention", "4s")
	id := expire(t, s)
	s.WaitEvent(t, id, "delete-soon")
	if kept := s.WaitEvent(t, id, "delete").Time("time").Sub(s.WaitEvent(t, id, "expire").Time("time")); kept.Seconds() < 3.9 {
		t.Errorf("kept for %v, want 4s", kept)
	}
}

func TestHibernatedSandboxesCostTheServerNothing(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	footprint := func() (goroutines, files int) {
		found := regexp.MustCompile(`(?m)^go_goroutines (\d+)`).FindStringSubmatch(s.HTTP(t, "GET", "/metrics", nil).Body)
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID()))
		if found == nil || err != nil {
			t.Fatalf("no count of goroutines or files: %v", err)
		}
		goroutines, _ = strconv.Atoi(found[1])
		return goroutines, len(open)
	}
	addSleepers := func(count int) {
		for range count {
			id := s.Create(t)
			s.Exec(t, id, "sleep 1000 > /dev/null 2>&1 &")
			s.CLI(t, "hibernate", id)
		}
		// The pool has goroutines and files too, so it is full at each count.
		s.WaitPool(t, harness.Pool{Booted: harness.PoolSize, Blank: harness.PoolSize})
		s.WaitNoGuests(t)
	}
	addSleepers(2)
	goroutines, files := footprint()
	// The margin is for the database's pool of readers, and is less than one a sandbox.
	const added, margin = 10, 7
	addSleepers(added)
	harness.Eventually(t, func() error {
		if g, f := footprint(); g > goroutines+margin || f > files+margin {
			return fmt.Errorf("%d more sleepers took goroutines from %d to %d and files from %d to %d", added, goroutines, g, files, f)
		}
		return nil
	})
}
