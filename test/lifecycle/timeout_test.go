package lifecycle

import (
	"strings"
	"testing"
	"time"

	"torpor/test/harness"
)

func TestForgottenWorkIsPausedAfterTheTimeout(t *testing.T) {
	t.Parallel()
	const grace = 6 * time.Second
	s := harness.Start(t, "--timeout-grace", grace.String())
	for name, line := range map[string]string{"a busy loop": "while :; do :; done", "a polling loop": "while :; do sleep 1; done"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			id := s.HTTP(t, "POST", "/sandboxes", map[string]any{"templateID": "base", "timeout": 300}).Object(t).String("sandboxID")
			s.StartCounter(t, id)
			lastRequest := unixTime(t, s.Exec(t, id, "("+line+") >/dev/null 2>&1 & date +%s.%N"))
			s.HTTP(t, "POST", "/sandboxes/"+id+"/timeout", map[string]any{"timeout": 1})

			pause := s.WaitEvent(t, id, "pause")
			if pause.String("cause") != "timeout" || !strings.Contains(pause.String("detail"), "no client") {
				t.Errorf("it was paused with %v", pause)
			}
			if ran := pause.Time("time").Sub(lastRequest); ran < grace {
				t.Errorf("its work was stopped %v after the last request", ran)
			}
			s.WantCount(t, id, 1)
			s.CLI(t, "rm", id)
		})
	}
	t.Run("a client that waits", func(t *testing.T) {
		t.Parallel()
		id := s.HTTP(t, "POST", "/sandboxes", map[string]any{"templateID": "base", "timeout": 3}).Object(t).String("sandboxID")
		started := time.Now()
		s.Exec(t, id, "sleep 9")
		for _, pause := range s.EventsOfType(t, id, "pause") {
			if at := pause.Time("time"); at.After(started.Add(grace)) && at.Before(started.Add(9*time.Second)) {
				t.Errorf("it was paused under a waiting client: %v", pause)
			}
		}
	})
}
