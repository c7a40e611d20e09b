package meter_test

import (
	"net/http"
	"testing"
	"time"

	"torpor/test/harness"
)

func TestTheMeterFollowsWorkAndNotTheClock(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t, "--cpus", "2", "--memory", "512MiB", "--auto-pause", "never")

	host, metered := settledHostCPU(t, s), meteredCPU(t, s, id)
	s.Exec(t, id, work)
	used := settledHostCPU(t, s) - host
	if used < 0.1 {
		t.Fatalf("the work took only %.3f s", used)
	}
	worked := meteredCPU(t, s, id)
	wantNear(t, "CPU metered for work", worked-metered, used, 0.05+used/20)

	s.Exec(t, id, "sleep 2")
	wantNear(t, "CPU metered for a wait", meteredCPU(t, s, id)-worked, 0, 0.5)

	total := usage(t, s, id)
	running := total.Number("total.runningSeconds")
	wantNear(t, "duty cycle", total.Number("total.dutyCycle"), total.Number("total.cpuSeconds")/(2*running), 1e-6)
	wantNear(t, "provisioned MiB", total.Number("total.provisionedByteSeconds")/running/(1<<20), 512, 0.01)
	if resident := total.Number("total.residentByteSeconds") / running / (1 << 20); resident < 1 || resident > 200 {
		t.Errorf("a small sandbox held %.1f MiB on average", resident)
	}
}

func TestAnIdleServerSleepsWhileItIsWatchedAndItsCPUStaysFlat(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--auto-pause", "never")
	s.Exec(t, id, `nohup python3 -m http.server 8000 >/dev/null 2>&1 &
		until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.2; done`)
	before := meteredCPU(t, s, id)
	s.CLI(t, "update", id, "--auto-pause", "1s", "--hibernate-after", "6s")

	look := func() string {
		for _, path := range []string{
			"/metrics", "/torpor/v1/usage", "/torpor/v1/usage/states", "/torpor/v1/sandboxes",
			"/torpor/v1/sandboxes/" + id + "/timeline", "/sandboxes/" + id + "/metrics",
		} {
			if response := s.HTTP(t, http.MethodGet, path, nil); response.Status != http.StatusOK {
				t.Fatalf("GET %s: %d %s", path, response.Status, response.Body)
			}
		}
		return s.Inspect(t, id).String("state")
	}
	harness.Until(t, "it hibernates", func() bool { return look() == "hibernated" })
	asleep := meteredCPU(t, s, id)
	wantNear(t, "CPU metered while idle", asleep-before, 0, 0.25)
	if state := look(); state != "hibernated" || meteredCPU(t, s, id) != asleep {
		t.Errorf("looking left it %s, or moved its meter", state)
	}
}

func TestSavingAndRestoringAreNotCharged(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t, "--auto-pause", "never")
	s.CLI(t, "exec", id, "-d", "--", `python3 -c 'import os, signal; held = os.urandom(1 << 20) * 500; open("full", "w"); signal.pause()'`)
	s.Exec(t, id, "until test -e full; do sleep 0.2; done")
	host, metered := settledHostCPU(t, s), meteredCPU(t, s)

	s.CLI(t, "hibernate", id)
	s.CLI(t, "resume", id)
	s.CLI(t, "fork", id)
	overhead := settledHostCPU(t, s) - host
	wantNear(t, "CPU metered for two saves and two restores", meteredCPU(t, s)-metered, 0, overhead/10)

	// The next server must know what was excused.
	s.CLI(t, "snapshot", "create", id)
	before := meteredCPU(t, s, id)
	s.Kill(t)
	s.Start(t)
	wantNear(t, "CPU metered after kill -9", meteredCPU(t, s, id)-before, 0, overhead/10)
}

func TestNoRestartLosesOrDoublesUsage(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t, "--cpus", "1", "--auto-pause", "never")
	host, metered := settledHostCPU(t, s), meteredCPU(t, s, id)

	s.CLI(t, "exec", id, "-d", "--", `while test ! -e stop; do python3 -c 'for i in range(5_000_000): pass'; done; touch stopped`)
	works := func() {
		start := hostCPU(t, s)
		harness.Until(t, "the sandbox has worked", func() bool { return hostCPU(t, s) > start+0.4 })
	}
	for range 2 {
		works()
		usage(t, s, id) // books a sample
		works()
		s.Kill(t)
		works()
		s.Start(t)
	}
	s.Exec(t, id, "touch stop; until test -e stopped; do sleep 0.2; done")
	used := settledHostCPU(t, s) - host
	total := meteredCPU(t, s, id)
	wantNear(t, "CPU metered across two kills", total-metered, used, 0.1+used/20)

	s.Restart(t)
	wantNear(t, "CPU after a clean restart", meteredCPU(t, s, id), total, 0.1)

	s.CLI(t, "resume", id)
	s.PowerOff(t)
	s.Start(t)
	report := usage(t, s, id)
	wantNear(t, "CPU after a loss of power", report.Number("total.cpuSeconds"), total, 0.2)
	lived := report.Time("until").Sub(s.Inspect(t, id).Time("createdAt"))
	wantNear(t, "wall time", report.Number("total.wallSeconds"), lived.Seconds(), time.Second.Seconds())
	if creations, wakes := report.Number("total.creations"), report.Number("total.wakes"); creations != 1 || wakes != 1 {
		t.Errorf("%v creations and %v wakes, want one of each", creations, wakes)
	}
}
