package snapshots

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"torpor/test/harness"
)

func TestSnapshotOutlivesItsSource(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	source := s.Create(t, "--env", "KEPT=1", "--env", "CHANGED=old")
	s.StartCounter(t, source)
	s.WantOutput(t, source, "echo before > notes; "+harness.CountLine, "1")
	whole := s.CLI(t, "snapshot", "create", source, "--name", "baseline")
	files := s.CLI(t, "snapshot", "create", source, "--files-only")
	s.WantOutput(t, source, "echo after > notes; "+harness.CountLine, "2")
	if got, want := s.CLI(t, "snapshot", "ls", source, "-q"), files+"\n"+whole; got != want {
		t.Errorf("listed %q, want %q", got, want)
	}
	s.CLI(t, "rm", source)

	withMemory := s.Create(t, "--snapshot", "baseline", "--env", "CHANGED=new")
	s.Fails(t, "a disk cannot shrink", "create", "--snapshot", whole, "--disk", "1GiB")
	resized := s.Create(t, "--snapshot", files, "--memory", "512MiB")
	s.CLI(t, "hibernate", withMemory)
	s.CLI(t, "snapshot", "rm", whole, files)
	s.WantOutput(t, withMemory, "cat notes; echo $KEPT $CHANGED; "+harness.CountLine, "before\n1 new\n2")
	s.WantOutput(t, resized, "cat notes; free -m | awk '/Mem/ {print $2}'; "+harness.CountLine, "before\n512\n0")
	s.Fails(t, "no snapshot", "create", "--snapshot", "baseline")
}

func TestSnapshotMatchesFilesToMemoryWhileTheSourceWrites(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	source := s.Create(t)
	s.Exec(t, source, `(n=0; until [ -e stop ]; do echo $((++n)); done >> numbers; touch stopped) > /dev/null 2>&1 & until [ -s numbers ]; do :; done`)
	snapshot := s.CLI(t, "snapshot", "create", source)
	const check = `touch stop; until [ -e stopped ]; do sleep 0.05; done; awk '$1 != NR {print "line", NR, "is", $0; exit} END {print "checked"}' numbers`
	s.WantOutput(t, source, check, "checked")
	s.WantOutput(t, s.Create(t, "--snapshot", snapshot), check, "checked")
}

func TestRollbackCanBeUndone(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	url := s.CLI(t, "url", id, "8000")
	s.StartCounter(t, id)
	s.WantOutput(t, id, "echo good > notes; "+harness.CountLine, "1")
	good := s.CLI(t, "snapshot", "create", id)
	s.WantCount(t, id, 2)
	s.WantOutput(t, id, "echo bad > notes; touch mess; "+harness.CountLine, "3")

	s.Fails(t, "no snapshot", "rollback", id, "missing")
	replaced := s.CLI(t, "rollback", id, good)
	s.WantOutput(t, id, "cat notes; ls; "+harness.CountLine, "good\nnotes\n2")
	s.CLI(t, "hibernate", id)
	s.CLI(t, "rollback", id, replaced)
	s.WantOutput(t, id, "cat notes; ls; "+harness.CountLine, "bad\nmess\nnotes\n4")
	if got := s.CLI(t, "url", id, "8000"); got != url {
		t.Errorf("the URL changed from %s to %s", url, got)
	}
}

func TestPeriodicSnapshotsFollowChangeAndArePruned(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--snapshot-every", "1s", "--snapshot-keep", "2")
	byHand := s.CLI(t, "snapshot", "create", id, "--files-only")
	taken := func() int { return len(s.EventsOfType(t, id, "snapshot")) }
	for step := range 3 {
		before := taken()
		s.Exec(t, id, fmt.Sprint("echo ", step, " > step"))
		harness.Until(t, "a periodic snapshot is taken", func() bool { return taken() > before })
	}
	harness.Until(t, "snapshots stop while nothing changes", func() bool {
		before := taken()
		time.Sleep(3 * time.Second)
		return taken() == before
	})
	// On a slow machine, the last snapshot may still be on its way.
	harness.Eventually(t, func() error {
		kept := strings.Fields(s.CLI(t, "snapshot", "ls", id, "-q"))
		if len(kept) != 3 || kept[2] != byHand {
			return fmt.Errorf("kept %v, want two and then %s", kept, byHand)
		}
		created := s.Try("create", "--snapshot", kept[0])
		if created.Code != 0 {
			return fmt.Errorf("create: %v", created)
		}
		copied := strings.TrimSpace(created.Stdout)
		defer s.CLI(t, "rm", copied)
		if result := s.Try("exec", copied, "--", "cat step"); result.Stdout != "2\n" {
			return fmt.Errorf("the newest snapshot has %v", result)
		}
		return nil
	})
}
