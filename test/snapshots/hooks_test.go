package snapshots

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"torpor/test/harness"
)

func TestHooksRunAroundTransitions(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	const note = `echo $TORPOR_HOOK $TORPOR_CAUSE $TORPOR_TRANSITION | tee -a ~/hooks; echo $TORPOR_SLEPT_SECONDS > ~/slept`
	id := s.Create(t, "--on-start", note, "--on-pause", note, "--on-resume", note)
	const drain = "cat hooks; rm hooks"
	s.WantOutput(t, id, drain, "on-start user")

	s.CLI(t, "pause", id)
	s.WantOutput(t, id, drain, "on-pause user pause\non-resume request")
	s.CLI(t, "hibernate", id)
	time.Sleep(2 * time.Second)
	s.CLI(t, "resume", id)
	if slept, _ := strconv.Atoi(s.Exec(t, id, "cat slept")); slept < 2 {
		t.Errorf("told that it slept for %d s, want at least 2", slept)
	}
	s.WantOutput(t, id, drain, "on-pause user hibernate\non-resume user")
	s.WantOutput(t, fork(t, s, id, "1")[0], drain, "on-resume fork")
	s.CLI(t, "reboot", id)
	s.WantOutput(t, id, drain, "on-pause user hibernate\non-start user")

	s.CLI(t, "rm", id)
	if detail := s.WaitEvent(t, id, "hook").String("detail"); detail != "on-pause: on-pause user delete" {
		t.Errorf("the last hook's event says %q", detail)
	}
}

func TestIdlePauseRunsNoHook(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--auto-pause", "300ms", "--on-pause", "true", "--on-resume", "true")
	s.WaitState(t, id, "paused")
	s.Exec(t, id, "true")
	if ran := s.EventsOfType(t, id, "hook"); len(ran) > 0 {
		t.Errorf("hooks ran: %v", ran)
	}
}

func TestFailingHooksLoseNothing(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	hookEvent := func(flags ...string) harness.Object {
		t.Helper()
		id := s.Create(t, flags...)
		s.StartCounter(t, id)
		s.CLI(t, "hibernate", id)
		s.WantOutput(t, id, "pgrep -x sleep; "+harness.CountLine, "1")
		ran := s.EventsOfType(t, id, "hook")
		if len(ran) != 1 {
			t.Fatalf("hook events are %v", ran)
		}
		return ran[0]
	}
	if hung := hookEvent("--on-pause", "sleep 1000", "--hook-timeout", "3s"); !strings.Contains(hung.String("error"), "time limit") {
		t.Errorf("a hook that hangs gave %v", hung)
	}
	if failed := hookEvent("--on-resume", "echo broken >&2; exit 3"); failed.String("error") != "exit status 3" || failed.String("detail") != "on-resume: broken" {
		t.Errorf("a hook that fails gave %v", failed)
	}
}
