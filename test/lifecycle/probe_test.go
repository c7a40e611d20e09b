package lifecycle

import (
	"strings"
	"testing"

	"torpor/test/harness"
)

// askProbe returns what the probe reports of each kind of kernel object.
func askProbe(t *testing.T, s *harness.Server, id string) map[string]string {
	t.Helper()
	report := map[string]string{}
	for line := range strings.Lines(s.Exec(t, id, "until cat </dev/tcp/127.0.0.1/9000; do pgrep -x python3 >/dev/null || { cat log; exit 1; }; sleep 0.5; done 2>/dev/null")) {
		kind, state, _ := strings.Cut(strings.TrimSpace(line), ": ")
		report[kind] = state
	}
	return report
}

func TestEveryKindOfKernelObjectOutlastsEveryKindOfSleep(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	s.CLI(t, "cp", harness.Root("test", "lifecycle", "testdata", "probe"), id+":/home/user/probe")
	s.Exec(t, id, "sudo -b setsid python3 -B /home/user/probe >log 2>&1 </dev/null; until pgrep -x python3 || [ -s log ]; do sleep 0.1; done")
	want := askProbe(t, s, id)
	if len(want) == 0 {
		t.Fatal("the probe reported nothing")
	}
	for kind, state := range want {
		if strings.HasPrefix(state, "FAILED") {
			t.Errorf("before any sleep, %s: %s", kind, state)
			delete(want, kind)
		}
	}
	compare := func(id, after string) {
		got := askProbe(t, s, id)
		for kind := range want {
			if got[kind] != want[kind] {
				t.Errorf("after %s, %s is\n%s\nand was\n%s", after, kind, got[kind], want[kind])
				delete(want, kind)
			}
		}
	}
	for _, sleep := range []string{"pause", "hibernate", "hibernate"} {
		s.CLI(t, sleep, id)
		compare(id, sleep)
	}
	fork := s.CLI(t, "fork", id)
	compare(id, "being forked")
	compare(fork, "a fork")
	s.CLI(t, "rm", fork)
}
