package cluster

import (
	"slices"
	"testing"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

func worker(id string, sandboxes int, busyCPUs float64, freeGiB int64) store.Worker {
	return store.Worker{
		ID: id, Pool: "default", Region: "eu", CPU: "amd64 avx avx2",
		Load: store.Load{Sandboxes: sandboxes, CPUs: 8, BusyCPUs: busyCPUs, MemoryBytes: 32 * units.GiB, FreeBytes: freeGiB * units.GiB},
	}
}

func TestBusyTenantsAreSpreadAndIdleOnesPacked(t *testing.T) {
	empty, half, nearlyFull, working := worker("empty", 0, 0, 28), worker("half", 50, 1, 16), worker("nearly full", 90, 1, 4), worker("working", 4, 7, 26)
	paused := worker("all paused", 99, 0, 0)
	paused.Load.IdleBytes = 20 * units.GiB
	for name, c := range map[string]struct {
		busyCPUs float64
		workers  []store.Worker
		want     string
	}{
		"idle goes to the fullest with room to spare": {0.01, []store.Worker{empty, half, nearlyFull, working}, "half"},
		"busy goes to the emptiest":                   {1, []store.Worker{half, empty, nearlyFull, working}, "empty"},
		"busy avoids busy CPUs":                       {1, []store.Worker{working, half}, "half"},
		"idle is spread once all are packed":          {0.01, []store.Worker{worker("fuller", 95, 1, 2), nearlyFull}, "nearly full"},
		"nobody is hibernated while there is room":    {0.01, []store.Worker{paused, nearlyFull}, "nearly full"},
	} {
		if got := (need{memory: units.GiB, busyCPUs: c.busyCPUs}).best(c.workers).ID; got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestABurstIsSpreadBeforeAnyWorkerReports(t *testing.T) {
	var d demand
	got := map[string]int{}
	for range 30 {
		got[d.choose(need{memory: leastMemory, busyCPUs: 0.5}, []store.Worker{worker("a", 0, 0, 28), worker("b", 0, 0, 28), worker("c", 0, 0, 28)}, time.Hour)]++
	}
	if got["a"] != 10 || got["b"] != 10 || got["c"] != 10 {
		t.Errorf("got %v, want 10 each", got)
	}
}

func TestAWorkerMustHaveAllThatASandboxNeeds(t *testing.T) {
	m := &Member{opts: Options{Config: Config{Reservations: []string{"kata=acme"}}}}
	saved := sandbox.Saved{Memory: "image"}
	for name, c := range map[string]struct {
		sb   sandbox.Sandbox
		want bool
	}{
		"anything":                      {sandbox.Sandbox{}, true},
		"its region":                    {sandbox.Sandbox{Where: sandbox.Where{Region: "eu"}}, true},
		"another region":                {sandbox.Sandbox{Where: sandbox.Where{Region: "us"}}, false},
		"another pool":                  {sandbox.Sandbox{Where: sandbox.Where{Pool: "big"}}, false},
		"a team with its own pool":      {sandbox.Sandbox{Team: "acme"}, false},
		"more memory":                   {sandbox.Sandbox{Resources: sandbox.Resources{MemoryBytes: 64 * units.GiB}}, false},
		"memory from an older CPU":      {sandbox.Sandbox{Saved: saved, Build: sandbox.Binaries{CPU: "amd64 avx"}}, true},
		"memory from a newer CPU":       {sandbox.Sandbox{Saved: saved, Build: sandbox.Binaries{CPU: "amd64 avx adx"}}, false},
		"files from a newer CPU":        {sandbox.Sandbox{Build: sandbox.Binaries{CPU: "amd64 avx adx"}}, true},
		"files of another architecture": {sandbox.Sandbox{Build: sandbox.Binaries{CPU: "arm64 asimd"}}, false},
	} {
		if n, err := m.needOf(c.sb); err != nil || n.fits(worker("w", 0, 0, 28)) != c.want {
			t.Errorf("%s: fits = %v (%v), want %v", name, !c.want, err, c.want)
		}
	}
}

func TestReservedPoolsAndTheirTeamsKeepToEachOther(t *testing.T) {
	config := Config{Reservations: []string{"kata=acme", "solo=acme", "kata=beta"}}
	for _, c := range []struct {
		team, asked string
		want        []string
	}{
		{"other", "", []string{"default"}},
		{"other", "big", []string{"big"}},
		{"other", "kata", nil},
		{"acme", "", []string{"kata", "solo"}},
		{"acme", "solo", []string{"solo"}},
		{"acme", "default", nil},
		{"beta", "solo", nil},
	} {
		got, err := config.poolsFor(c.team, c.asked)
		if !slices.Equal(got, c.want) || (got == nil) != (sandbox.KindOf(err) == sandbox.Forbidden) {
			t.Errorf("team %s asking for %q: got %v and %v, want %v", c.team, c.asked, got, err, c.want)
		}
	}
}
