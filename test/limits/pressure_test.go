package limits

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"torpor/test/harness"
)

// limitHost makes the host as small as the server sees it, by a limit on the cgroup that holds it.
func limitHost(t *testing.T, s *harness.Server, bytes int) {
	t.Helper()
	name := "memory.limit_in_bytes"
	if s.Cgroup.V2() {
		name = "memory.max"
	}
	if err := os.WriteFile(filepath.Join(s.Cgroup.Dir("memory"), name), []byte(strconv.Itoa(bytes)), 0); err != nil {
		t.Fatal(err)
	}
}

// hold starts a process that holds so many MiB, and returns the check that it still does.
func hold(t *testing.T, s *harness.Server, id string, size int) (intact func()) {
	t.Helper()
	s.Exec(t, id, fmt.Sprintf(`mkfifo ask answer; nohup python3 -c '
held = b"x" * (%d << 20)
while True:
    open("ask").read()
    print(held.count(b"x") >> 20, file=open("answer", "w"))
' >/dev/null 2>&1 &`, size))
	intact = func() {
		t.Helper()
		if got := s.Exec(t, id, "pgrep python3 >/dev/null && : >ask && cat answer"); number(t, got) != size {
			t.Fatalf("the process holds %s MiB, want %d", got, size)
		}
	}
	harness.Until(t, "the process has started", func() bool { return s.Try("exec", id, "--", "pgrep python3").Code == 0 })
	intact()
	return intact
}

func TestShortMemoryHibernatesTheLongestIdle(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	limitHost(t, s, 1400*mib)
	create := func() string {
		return s.Create(t, "--memory", "512MiB", "--auto-pause", "1s", "--hibernate-after", "never")
	}
	busy, oldest, newer := create(), create(), create()
	s.CLI(t, "keep-awake", busy, "--for", "1h")
	checks := []func(){hold(t, s, busy, 100), hold(t, s, oldest, 330), hold(t, s, newer, 330)}
	s.Exec(t, oldest, "sleep 1h >/dev/null 2>&1 &")
	checks[2]() // The newer sandbox is again the one that was used last.
	s.WaitState(t, newer, "paused")
	s.WaitState(t, oldest, "paused")

	last := create()
	checks = append(checks, hold(t, s, last, 300))
	if event := s.WaitEvent(t, oldest, "hibernate"); event.String("cause") != "pressure" || event.String("error") != "" {
		t.Errorf("the longest idle sandbox has %v", event)
	}
	if sb := s.Inspect(t, oldest); sb["wakeAt"] == nil {
		t.Errorf("nothing will wake it for its job: %v", sb)
	}
	for id, want := range map[string]string{busy: "running", newer: "paused"} {
		if state := s.Inspect(t, id).String("state"); state != want {
			t.Errorf("one hibernation made room, yet a sandbox that was %s is %s", want, state)
		}
	}
	// They do not all fit, so waking each in turn must put another to sleep.
	for _, intact := range checks {
		intact()
	}
}
