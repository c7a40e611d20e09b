package cluster

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"torpor/test/clients"
	"torpor/test/harness"
)

func TestService(t *testing.T) {
	f := newFleet(t)
	f.deploy(t, deploySpec{Pools: []poolSpec{{Name: "default", Workers: 2}}, Lease: safeLease})
	f.run(t, "conformance", e2bConformance)
	f.run(t, "drain", drainHandsOverEverySandbox)
	f.run(t, "drain with a volume", drainCarriesOpenVolumeFiles)
	f.run(t, "upgrade", upgradeUnderLoad)
}

func e2bConformance(t *testing.T, f *fleet) {
	suite := func(name string) string { return harness.Root("test", "e2b", name) }
	if !long {
		clients.Newest.Pytest(t, f.client, suite("python/test_commands.py"), suite("python/test_files.py"), suite("python/test_sandbox.py"))
		return
	}
	// A client's 60 s may be too short for a worker's first use of this template.
	f.CLI(t, "rm", f.CLI(t, "create", "--template", "code-interpreter-v1"))
	for name, args := range map[string][]string{"python-async": {"--async"}, "python-hibernated": {"--hibernate"}} {
		t.Run(name, func(t *testing.T) { clients.Newest.Pytest(t, f.client, append([]string{suite("python")}, args...)...) })
	}
	for name, args := range map[string][]string{"typescript": nil, "typescript-hibernated": {"--hibernate"}} {
		t.Run(name, func(t *testing.T) { clients.Newest.NodeTest(t, f.client, suite("typescript/conformance.ts"), args...) })
	}
	t.Run("sleep", func(t *testing.T) { clients.Newest.NodeTest(t, f.client, suite("typescript/sleep.ts")) })
	t.Run("interpreter", func(t *testing.T) { clients.Newest.Pytest(t, f.client, suite("interpreter")) })
}

func drainHandsOverEverySandbox(t *testing.T, f *fleet) {
	host, there, elsewhere := f.crowd(t, sized(3, 10))
	busy := there[0]
	f.CLI(t, "keep-awake", busy.id, "--for", "1h")
	checkSecret := giveSecret(t, f, busy.id)
	checkSecret(1)
	// A sandbox that is paused when its worker stops is woken by nothing but its job's timer.
	waiting := there[1]
	f.Exec(t, waiting.id, "(sleep 20; date +%s >finished) >/dev/null 2>&1 &")
	f.CLI(t, "update", waiting.id, "--auto-pause", "500ms")
	f.WaitState(t, waiting.id, "paused")
	f.Drain(t, host)

	harness.Eventually(t, func() error {
		if sandbox := f.Inspect(t, waiting.id); sandbox["wakeAt"] != nil || sandbox.String("state") != "paused" {
			return fmt.Errorf("a job does not finish by itself after a move: %v", sandbox)
		}
		return nil
	})
	harness.Eventually(t, func() error {
		if sandbox := f.Inspect(t, busy.id); sandbox.String("state") != "running" || sandbox.String("worker") == host.Name {
			return fmt.Errorf("a sandbox at work does not go on by itself: %v", sandbox)
		}
		return nil
	})
	checkSecret(2)
	// This comes late because the timer is gone as soon as it fires, before the job has written the time.
	f.Exec(t, waiting.id, fmt.Sprintf("test $(cat finished) -le %d", time.Now().Unix()))
	for _, w := range there {
		w.checkWhole(t, f.client)
		f.wantMoved(t, w.id, host)
	}
	for _, w := range elsewhere {
		w.checkWhole(t, f.client)
		expect(t, "moves of a sandbox on another worker", len(f.EventsOfType(t, w.id, "move")), 0)
	}
}

func drainCarriesOpenVolumeFiles(t *testing.T, f *fleet) {
	f.CLI(t, "volume", "create", "logs", "--size", "64M")
	w := newWork(t, f.client, "--volume", "logs:/logs")
	f.Exec(t, w.id, "mkfifo go; (echo before; cat go) >/logs/open 2>&1 & until [ -s /logs/open ]; do sleep 0.1; done")
	host := f.ownerOf(t, w.id)
	f.Drain(t, host)
	w.checkWhole(t, f.client)
	f.wantMoved(t, w.id, host)
	f.Exec(t, w.id, "echo after >go")
	harness.Eventually(t, func() error { return wantResult(f.Try("exec", w.id, "--", "cat /logs/open"), "before\nafter\n") })
}

// countUntilStopped forks nothing, and so costs little.
const countUntilStopped = `exec 3<> <(:); n=0; until [ -e stop ]; do echo $((++n)); read -t 0.2 -u 3; done; echo end $n; exit 7`

// wantWholeCount waits for a stream of countUntilStopped to end, and wants each of its lines once.
func wantWholeCount(t *testing.T, stream *background) {
	t.Helper()
	expect(t, "a stream's exit code", stream.exitCode(t), 7)
	var want strings.Builder
	last := strings.Count(stream.printed(), "\n") - 1
	for n := range last {
		fmt.Fprintln(&want, n+1)
	}
	expect(t, "a stream's output", stream.printed(), want.String()+fmt.Sprintln("end", last))
}

const runThroughE2B = `
import sys, e2b
try:
    e2b.Sandbox.connect(sys.argv[1], timeout=3600).commands.run(sys.argv[2], timeout=0, on_stdout=lambda text: print(text, end=""))
except e2b.CommandExitException as ended:
    sys.exit(ended.exit_code)
`

func upgradeUnderLoad(t *testing.T, f *fleet) {
	old := f.Workers(t)
	isOld := func(name string) bool { return slices.ContainsFunc(old, func(w worker) bool { return w.Name == name }) }

	// One stream is at its sandbox's own worker, and one is forwarded. None may reconnect.
	streaming := newWork(t, f.client)
	streams := []*background{startBackground(t, clients.Newest.Python(t, f.client, "-c", runThroughE2B, streaming.id, countUntilStopped))}
	for _, w := range old {
		streams = append(streams, startBackground(t, w.direct().Command("exec", streaming.id, "--reconnect", "1ms", "--", countUntilStopped)))
		streams = append(streams, startBackground(t, w.direct().Command("ssh", streaming.id, "--", countUntilStopped)))
	}
	for _, stream := range streams {
		stream.await(t, "1\n")
	}
	works := []*work{streaming}
	for range sized(2, 6) {
		works = append(works, newWork(t, f.client))
	}

	load := startLoad(t)
	for _, w := range works[1:] {
		// A command that is lost or repeated shows in the count.
		load.repeat(func() error {
			w.count++
			return wantResult(f.Try("exec", w.id, "--", harness.CountLine), fmt.Sprintln(w.count))
		})
	}
	load.repeat(func() error {
		created := f.Try(append([]string{"create"}, small()...)...)
		if created.Code != 0 {
			return fmt.Errorf("create: %v", created)
		}
		id := strings.TrimSpace(created.Stdout)
		if err := wantResult(f.Try("exec", id, "--", "echo new"), "new\n"); err != nil {
			return err
		}
		return wantResult(f.Try("rm", id), "")
	})
	// The old workers stay for as long as their streams, which end once the sandbox is on a new one.
	load.repeat(func() error {
		var sandbox harness.Object
		if err := json.Unmarshal([]byte(f.Try("inspect", streaming.id, "--json").Stdout), &sandbox); err != nil {
			return fmt.Errorf("inspect: %w", err)
		}
		if name := sandbox.String("worker"); name == "" || isOld(name) {
			return nil
		}
		return wantResult(f.Try("exec", streaming.id, "--", "[ -e stop ] || { sleep 1; touch stop; }"), "")
	})
	oldEngine := f.Inspect(t, streaming.id).String("engine")
	otherEngine := f.Upgrade(t)
	t.Logf("%d rounds of commands ran during the upgrade", load.stop())

	for _, stream := range streams {
		wantWholeCount(t, stream)
	}
	for _, w := range works {
		w.checkWhole(t, f.client)
		if name := f.Inspect(t, w.id).String("worker"); isOld(name) {
			t.Errorf("%s is still on %s", w.id, name)
		}
		expect(t, "the engine of a sandbox that moved", f.Inspect(t, w.id).String("engine"), oldEngine)
	}
	expect(t, "a new sandbox has another engine", f.Inspect(t, f.Create(t, small()...)).String("engine") != oldEngine, otherEngine)
}

func wantResult(result harness.Result, stdout string) error {
	if result != (harness.Result{Stdout: stdout}) {
		return fmt.Errorf("want only the output %q, got %v", stdout, result)
	}
	return nil
}

// load repeats steps side by side. One that fails ends, and fails the test.
type load struct {
	t       *testing.T
	stopped atomic.Bool
	rounds  atomic.Int64
	group   sync.WaitGroup
}

func startLoad(t *testing.T) *load {
	l := &load{t: t}
	t.Cleanup(func() { l.stop() })
	return l
}

func (l *load) repeat(step func() error) {
	l.group.Go(func() {
		for ; !l.stopped.Load(); time.Sleep(sized(300*time.Millisecond, 100*time.Millisecond)) {
			if err := step(); err != nil {
				l.t.Errorf("at %s: %v", time.Now().Format(time.TimeOnly), err)
				return
			}
			l.rounds.Add(1)
		}
	})
}

func (l *load) stop() (rounds int64) {
	l.stopped.Store(true)
	l.group.Wait()
	return l.rounds.Load()
}
