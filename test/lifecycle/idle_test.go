package lifecycle

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"torpor/test/harness"
)

func TestBackgroundWorkIsNeverPaused(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--auto-pause", "never", "--cpus", "1")
	s.Exec(t, id, `(timeout 10 sh -c 'while :; do :; done'; date +%s.%N > worked; sleep 10; date +%s.%N > done) > /dev/null 2>&1 &`)
	s.CLI(t, "update", id, "--auto-pause", "2s")
	paused := s.WaitEvent(t, id, "pause").Time("time")
	// Any request would wake it, so the timer has to fire unwatched.
	time.Sleep(time.Until(paused.Add(14 * time.Second)))

	times := strings.Fields(s.Exec(t, id, "cat worked done"))
	worked, done := unixTime(t, times[0]), unixTime(t, times[1])
	if first := s.EventsOfType(t, id, "pause")[0].Time("time"); first.Before(worked) {
		t.Errorf("paused at %v, before the job ended at %v", first, worked)
	}
	if late := done.Sub(worked) - 10*time.Second; late > 5*time.Second {
		t.Errorf("the timer was %v late", late)
	}
}

func unixTime(t *testing.T, text string) time.Time {
	t.Helper()
	seconds, err := strconv.ParseFloat(text, 64)
	if err != nil {
		t.Fatal(err)
	}
	return time.UnixMilli(int64(seconds * 1000))
}

func TestPollingKeepsNothingAwake(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--auto-pause", "2s", "--hibernate-after", "8s")
	s.Exec(t, id, "nohup python3 -m http.server 8000 > /dev/null 2>&1 & until curl -s localhost:8000 > /dev/null; do sleep 0.1; done")
	harness.Until(t, "the polled sandbox hibernates", func() bool {
		for _, path := range []string{"/health", "/metrics", "/sandboxes", "/sandboxes/" + id, "/sandboxes/" + id + "/metrics", "/torpor/v1/sandboxes", "/torpor/v1/events?sandbox=" + id} {
			if response := s.HTTP(t, "GET", path, nil); response.Status != 200 {
				t.Fatalf("%s: %v", path, response)
			}
		}
		time.Sleep(200 * time.Millisecond)
		return s.Inspect(t, id).String("state") == "hibernated"
	})
	if pauses := s.EventsOfType(t, id, "pause"); len(pauses) == 0 {
		t.Error("it hibernated without pausing first")
	}
}

// The server is held at the idle deadline, first just before and then just after it decides to pause.
func TestRequestAtTheIdleDeadlineGetsAWholePeriod(t *testing.T) {
	t.Parallel()
	const period = time.Second
	faults := t.TempDir()
	s := harness.StartWith(t, harness.Options{Faults: true, Env: []string{"TORPOR_FAULTS=" + faults}})
	for _, point := range []string{"idle.claim", "pause.freeze"} {
		stall, trace := filepath.Join(faults, point), filepath.Join(faults, "trace")
		_ = os.Remove(trace)
		if err := os.WriteFile(stall, []byte("stall"), 0o600); err != nil {
			t.Fatal(err)
		}
		id := s.Create(t, "--auto-pause", period.String())
		harness.Until(t, "the server reaches "+point, func() bool {
			text, _ := os.ReadFile(trace)
			return strings.Contains(string(text), point)
		})
		answer := make(chan harness.Result, 1)
		go func() { answer <- s.Try("exec", id, "--", "date +%s.%N") }()
		if point == "idle.claim" {
			answer <- <-answer
		} else {
			time.Sleep(300 * time.Millisecond)
		}
		if err := os.Remove(stall); err != nil {
			t.Fatal(err)
		}
		result := <-answer
		if result.Code != 0 {
			t.Fatal(result)
		}
		s.WaitState(t, id, "paused")
		if awake := s.WaitEvent(t, id, "pause").Time("time").Sub(unixTime(t, strings.TrimSpace(result.Stdout))); awake < period {
			t.Errorf("at %s: paused %v after the command, want at least %v", point, awake, period)
		}
		s.CLI(t, "rm", id)
	}
}

// A removal beside the writer could fail, and leave the image until the next start.
func TestAnAbandonedImageIsRemovedAfterItsLastWrite(t *testing.T) {
	t.Parallel()
	faults := t.TempDir()
	s := harness.StartWith(t, harness.Options{Faults: true, Env: []string{"TORPOR_FAULTS=" + faults}})
	stall := filepath.Join(faults, "save.bounded")
	if err := os.WriteFile(stall, []byte("stall"), 0o600); err != nil {
		t.Fatal(err)
	}
	id := s.Create(t, "--auto-pause", "300ms", "--hibernate-after", "1s")
	harness.Until(t, "the server seals an image", func() bool {
		trace, _ := os.ReadFile(filepath.Join(faults, "trace"))
		return strings.Contains(string(trace), "save.bounded")
	})
	images, _ := filepath.Glob(filepath.Join(s.Data, "memory", "*"))
	if len(images) != 1 {
		t.Errorf("the images are %v, want one", images)
	}
	remains := func(image string) bool {
		_, err := os.Stat(image)
		return err == nil
	}
	s.Exec(t, id, "sleep 0.5")
	if !slices.ContainsFunc(images, remains) {
		t.Error("the image was removed while it was being sealed")
	}
	if err := os.Remove(stall); err != nil {
		t.Fatal(err)
	}
	harness.Until(t, "the image is removed", func() bool { return !slices.ContainsFunc(images, remains) })
}

func TestKeepAwakeOutlastsTheIdleClocks(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--auto-pause", "300ms", "--hibernate-after", "1s")
	s.WaitState(t, id, "hibernated")
	until := time.Now().Add(4 * time.Second)
	s.CLI(t, "keep-awake", id, "--for", "4s")
	s.WaitState(t, id, "hibernated")
	woken := s.WaitEvent(t, id, "wake")
	for _, event := range s.Events(t, id) {
		if event.Number("seq") > woken.Number("seq") && event.Time("time").Before(until) {
			t.Errorf("kept awake until %v, but: %v", until, event)
		}
	}
}

func TestUsersPauseStopsTimers(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	s.Exec(t, id, "(while :; do date +%s.%N >> ticks; sleep 0.5; done) > /dev/null 2>&1 &")
	s.CLI(t, "pause", id)
	from := time.Now()
	time.Sleep(6 * time.Second) // longer than the gap between an idle pause's thaws
	s.WantState(t, id, "paused")
	to := time.Now()
	for tick := range strings.FieldsSeq(s.Exec(t, id, "until [ -s ticks ]; do sleep 0.1; done; cat ticks")) {
		if at := unixTime(t, tick); at.After(from.Add(time.Second)) && at.Before(to.Add(-time.Second)) {
			t.Errorf("the guest ran at %v, while paused", at)
		}
	}
}

func TestMaxRuntimePausesUntilExtended(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--auto-pause", "never")
	s.StartCounter(t, id)
	for i, cure := range [][]string{{"extend", id, "--by", "1h"}, {"update", id, "--max-runtime", "never"}} {
		s.CLI(t, "update", id, "--max-runtime", "1s")
		s.WaitState(t, id, "paused")
		if cause := s.WaitEvent(t, id, "pause").String("cause"); cause != "timeout" {
			t.Errorf("cause is %q, want timeout", cause)
		}
		s.Fails(t, "max runtime", "exec", id, "--", "true")
		s.CLI(t, cure...)
		s.WantCount(t, id, i+1)
	}
	s.Fails(t, "nothing to extend", "extend", id, "--by", "1h")
}

func TestResumeRenewsMaxRuntime(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--max-runtime", "2s")
	s.WaitState(t, id, "paused")
	s.CLI(t, "resume", id)
	s.WaitState(t, id, "paused")
	if ran := s.WaitEvent(t, id, "pause").Time("time").Sub(s.WaitEvent(t, id, "wake").Time("time")); ran < 1900*time.Millisecond {
		t.Errorf("ran for %v after resume, want 2s", ran)
	}
}

func TestAutoDeleteIsAnnouncedAndCountsFromLastUse(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--auto-delete", "1h", "--hibernate-after", "1s")
	first := s.Inspect(t, id).Time("deleteAt")
	s.Exec(t, id, "true")
	if second := s.Inspect(t, id).Time("deleteAt"); first.IsZero() || !second.After(first) {
		t.Errorf("use moved deleteAt from %v to %v", first, second)
	}
	s.CLI(t, "update", id, "--auto-delete", "3s")
	deleted := s.WaitEvent(t, id, "delete")
	if notice := deleted.Time("time").Sub(s.WaitEvent(t, id, "delete-soon").Time("time")); notice < time.Second || deleted.String("cause") != "retention" {
		t.Errorf("deleted after %v of notice: %v", notice, deleted)
	}
	s.Fails(t, "no sandbox", "inspect", id)
}
