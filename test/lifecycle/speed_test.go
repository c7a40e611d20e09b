package lifecycle

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/internal/sandbox"
	"torpor/test/harness"
)

func sentries(s *harness.Server) (found []string) {
	for _, process := range s.Held().Processes {
		if strings.Contains(process, "runsc-sandbox") {
			found = append(found, process)
		}
	}
	return found
}

func TestPooledGuestBecomesTheSandboxAskedFor(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--pool", "1")
	fill := func(sandboxes int) {
		t.Helper()
		harness.Until(t, "a booted and a blank guest are ready", func() bool { return len(sentries(s)) == sandboxes+2 })
	}
	s.Create(t)
	s.Create(t)
	fill(2)
	// A guest that was booted ahead is older than its sandbox. One that is still booting is passed over.
	var id string
	harness.Until(t, "a create takes a guest from the pool", func() bool {
		if id != "" {
			s.CLI(t, "rm", id)
		}
		time.Sleep(2 * time.Second)
		asked := time.Now()
		id = s.Create(t, "--env", "ROLE=pooled", "--on-start", "echo $ROLE > started")
		uptime := unixTime(t, s.Exec(t, id, "cut -d' ' -f1 /proc/uptime")).Sub(time.Unix(0, 0))
		return uptime > time.Since(asked)
	})
	s.WantOutput(t, id, "echo $TORPOR_SANDBOX_ID $ROLE; cat started", id+" pooled\npooled")
	s.StartCounter(t, id)
	fill(3)

	s.Kill(t)
	s.Start(t)
	if got := len(sentries(s)); got != 3 {
		t.Errorf("%d guests after a crash, want the 3 sandboxes' alone", got)
	}
	s.CLI(t, "hibernate", id)
	s.WantCount(t, id, 1)
}

func TestWakeTakesAGuestThatWasStartedAhead(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--pool", "1")
	s.CLI(t, "volume", "create", "shared")
	id := s.Create(t, "--volume", "shared:/data", "--auto-pause", "never")
	s.StartCounter(t, id)
	s.Exec(t, id, "echo kept | tee notes /scratch/notes /data/notes")
	count := 0
	wakesWhole := func(flags ...string) {
		t.Helper()
		s.WantOutput(t, id, "cat notes /scratch/notes /data/notes | xargs", "kept kept kept")
		if count++; len(flags) > 0 {
			count = 0
		}
		s.WantCount(t, id, count)
	}
	s.CLI(t, "hibernate", id)
	wakesWhole()
	for _, flags := range [][]string{nil, {"--files-only"}} {
		// No sign shows when the server has learned that a guest is ready, so a round may come too early.
		harness.Until(t, "the guest that was ready is the one that wakes", func() bool {
			s.CLI(t, append([]string{"hibernate", id}, flags...)...)
			harness.Until(t, "a blank guest is ready", func() bool {
				return len(sentries(s)) == 1 && !strings.Contains(strings.Join(s.Held().Processes, "\n"), "/runsc --root ")
			})
			time.Sleep(time.Second)
			ahead := sentries(s)
			wakesWhole(flags...)
			harness.Until(t, "the pool is full again", func() bool { return len(sentries(s)) == 2 })
			s.CLI(t, "hibernate", id)
			return !slices.Contains(sentries(s), ahead[0])
		})
	}

	reader := s.Create(t, "--volume", "shared:/data:ro")
	s.Try("exec", reader, "--user", "root", "--", "for dir in /data "+sandbox.VolumesDir+"/*; do mount -o remount,rw $dir; echo spoiled > $dir/notes; done")
	s.WantOutput(t, id, "cat /data/notes", "kept")
}

func TestRequestAbandonsAnIdleHibernation(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t, "--auto-pause", "never")
	s.StartCounter(t, id)
	sum := s.Exec(t, id, "yes memory | head -c 200M > /dev/shm/held; cksum < /dev/shm/held")
	count := 0
	abandoned := func() bool {
		for _, event := range s.EventsOfType(t, id, "hibernate") {
			if strings.Contains(event.String("error"), "abandoned") {
				return true
			}
		}
		return false
	}
	saving := func() bool {
		pages, _ := filepath.Glob(filepath.Join(s.Data, "memory", "*", "checkpoint.img"))
		return len(pages) > 0
	}
	harness.Until(t, "a request meets a hibernation", func() bool {
		harness.Until(t, "the last image is gone", func() bool { return !saving() })
		s.CLI(t, "update", id, "--hibernate-after", "500ms")
		for deadline := time.Now().Add(harness.Patience); !saving() && time.Now().Before(deadline); {
			time.Sleep(5 * time.Millisecond)
		}
		s.HTTP(t, "POST", "/torpor/v1/sandboxes/"+id+"/exec", map[string]string{"line": harness.CountLine})
		s.CLI(t, "update", id, "--hibernate-after", "never")
		count += 2
		s.WantCount(t, id, count)
		return abandoned()
	})
	s.CLI(t, "hibernate", id)
	s.WantOutput(t, id, "cksum < /dev/shm/held", sum)
	s.WantCount(t, id, count+1)
}

func TestBenchMeasuresAndCleansUp(t *testing.T) {
	t.Parallel()
	s, dir := harness.Shared(t), t.TempDir()
	var results []struct {
		Case    string
		Figures []struct{ Value float64 }
	}
	s.JSON(t, &results, "bench", "wake", "--rounds", "1", "--dir", dir, "--template-cache", harness.Cache("templates"))
	if len(results) != 1 || len(results[0].Figures) != 2 || results[0].Figures[0].Value <= 0 {
		t.Errorf("results = %+v, want a warm and a cold ratio", results)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v (%v)", left, err)
	}
	s.Fails(t, "no case", "bench", "nothing")
}
