package snapshots

import (
	"strings"
	"testing"

	"torpor/test/harness"
)

func TestMemoryWakesUnderALaterBuild(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	kept, retired := s.Create(t), s.Create(t)
	for _, id := range []string{kept, retired} {
		s.StartCounter(t, id)
		s.Exec(t, id, "echo old > notes")
	}
	snapshot := s.CLI(t, "snapshot", "create", kept)
	engine := func(id string) string { return s.Inspect(t, id).String("engine") }
	oldEngine := engine(kept)
	s.Options.Env = append(s.Options.Env, harness.LaterBuild(t))
	s.Restart(t)

	const agentIsLater = "tail -c 5 /.torpor/torpor-guest | grep -c later || true"
	s.WantCount(t, kept, 1)
	s.CLI(t, "hibernate", kept)
	s.WantOutput(t, kept, harness.CountLine+"; "+agentIsLater, "2\n0")
	s.WantCount(t, s.Create(t, "--snapshot", snapshot), 1)
	fresh := s.Create(t)
	if engine(kept) != oldEngine || engine(fresh) == oldEngine {
		t.Fatalf("engines are %s and %s, and the old one is %s", engine(kept), engine(fresh), oldEngine)
	}
	s.CLI(t, "reboot", kept)
	s.WantOutput(t, kept, "cat notes; "+agentIsLater, "old\n1")
	if engine(kept) != engine(fresh) {
		t.Error("reboot did not move the sandbox to the newest engine")
	}

	s.Flags = append(s.Flags, "--retire-engine", oldEngine)
	s.Restart(t)
	s.WantOutput(t, retired, "cat notes; "+harness.CountLine, "old\n0")
	if detail := s.WaitEvent(t, retired, "memory-lost").String("detail"); !strings.Contains(detail, "retired") {
		t.Errorf("the event says %q", detail)
	}
}
