package snapshots

import (
	"strings"
	"testing"

	"torpor/test/harness"
)

func fork(t *testing.T, s *harness.Server, id, count string) []string {
	t.Helper()
	children := strings.Fields(s.CLI(t, "fork", id, "-n", count))
	t.Cleanup(func() { s.Try(append([]string{"rm"}, children...)...) })
	return children
}

func TestForksShareNoSecrets(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	source := s.Create(t)
	s.StartCounter(t, source)
	s.WantOutput(t, source, "head -c 16 /dev/urandom > /dev/null; echo shared > notes; "+harness.CountLine, "1")
	children := fork(t, s, source, "8")
	if len(children) != 8 {
		t.Fatalf("got children %v, want 8", children)
	}
	seen := map[string]bool{}
	for _, id := range append(children, source) {
		s.WantOutput(t, id, "cat notes; echo mine >> notes; echo $E2B_SANDBOX_ID; "+harness.CountLine, "shared\n"+id+"\n2")
		secrets := s.HTTP(t, "GET", "/torpor/v1/sandboxes/"+id+"/secrets", nil).Object(t)
		for _, value := range []string{id, secrets.String("accessToken"), secrets.String("trafficToken"), s.Exec(t, id, "head -c 16 /dev/urandom | base64")} {
			if value == "" || seen[value] {
				t.Errorf("sandbox %s has %q, which is not its alone", id, value)
			}
			seen[value] = true
		}
	}
	if saves := s.EventsOfType(t, source, "fork"); len(saves) != 1 {
		t.Errorf("got saves %v, want one", saves)
	}
	if left := s.CLI(t, "snapshot", "ls", source, "-q"); left != "" {
		t.Errorf("the fork left snapshots: %s", left)
	}
	s.Fails(t, "100", "fork", source, "-n", "101")
}

func TestForkOfASleeperLeavesItAsleep(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	source := s.Create(t)
	s.StartCounter(t, source)
	for _, step := range []struct{ command, state string }{{"pause", "paused"}, {"hibernate", "hibernated"}} {
		s.CLI(t, step.command, source)
		s.WantCount(t, fork(t, s, source, "1")[0], 1)
		s.WantState(t, source, step.state)
	}
	s.WantCount(t, source, 1)
}

func TestScratchIsKeptAcrossSleepAndLeftOutOfCopies(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	source := s.Create(t)
	s.StartCounter(t, source)
	s.Exec(t, source, "mkdir /scratch/dir; cd /scratch/dir; echo cache > file; sleep 1000 < file > /dev/null 2>&1 &")
	s.CLI(t, "hibernate", source)
	s.WantOutput(t, source, "cat /scratch/dir/file", "cache")
	for _, id := range []string{fork(t, s, source, "1")[0], s.Create(t, "--snapshot", s.CLI(t, "snapshot", "create", source))} {
		s.WantOutput(t, id, "ls -A /scratch; touch /scratch/new; pgrep -cx sleep; "+harness.CountLine, "1\n1")
	}
	s.WantOutput(t, source, "ls /scratch", "dir")
}
