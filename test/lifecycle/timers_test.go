package lifecycle

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/test/harness"
)

// long runs these tests under the default clocks, and with servers that no template has.
var long = os.Getenv("TORPOR_TEST_LONG") != ""

// clocks returns the flags under which a sandbox hibernates after the time that is returned too.
func clocks() (flags []string, idle time.Duration) {
	if long {
		return nil, 10 * time.Minute
	}
	return []string{"--auto-pause", "500ms", "--hibernate-after", "1s"}, time.Second
}

// job is a background process that waits until a time and then writes the time to a file.
type job struct {
	id  string
	due time.Time
}

// startJob runs line, in which $WAIT is a number of seconds and $DUE the time at which they end. A program that is
// slow to start waits until $DUE, so that its start does not count as lateness.
func startJob(t *testing.T, s *harness.Server, id, line string, wait time.Duration) job {
	t.Helper()
	start := s.Exec(t, id, fmt.Sprintf("export WAIT=%.0f START=$(date +%%s.%%N); DUE=\"($START + $WAIT)\"; echo $START; (%s; date +%%s.%%N >finished) >errors 2>&1 </dev/null &", wait.Seconds(), line))
	return job{id: id, due: unixTime(t, start).Add(wait)}
}

// wantFinished sends no request that wakes until the sandbox has gone back to sleep with no timer.
// A thaw shows as paused, and may show no timer while a server works or one process hands over to the next. So
// only a hibernation proves that the job has ended. The default clocks are too slow to wait for one.
func (j job) wantFinished(t *testing.T, s *harness.Server) {
	t.Helper()
	time.Sleep(time.Until(j.due))
	harness.Until(t, "the sandbox sleeps with no timer left", func() bool {
		sb := s.Inspect(t, j.id)
		// A sandbox that is being restored is still hibernated, and no longer has its timer.
		state := sb.String("state")
		return sb["wakeAt"] == nil && ((state == "paused" && long) || (state == "hibernated" && sb.Bool("hasMemory")))
	})
	asked := time.Now()
	finished := unixTime(t, s.Exec(t, j.id, "cat errors finished"))
	late := finished.Sub(j.due)
	t.Logf("it finished %v after it was due", late.Round(time.Millisecond))
	if late < -time.Millisecond || finished.After(asked) || (long && late > 5*time.Second) {
		t.Errorf("the job was due at %v, and finished at %v\n%s", j.due, finished, s.CLI(t, "events", j.id))
	}
}

func wantHibernation(t *testing.T, s *harness.Server, id, cause string) {
	t.Helper()
	saved := func(event harness.Object) bool { return event.String("cause") == cause && event.String("error") == "" }
	if !slices.ContainsFunc(s.EventsOfType(t, id, "hibernate"), saved) {
		t.Errorf("it did not hibernate for %s:\n%s", cause, s.CLI(t, "events", id))
	}
}

func TestJobsFinishOnTimeThroughHibernation(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	flags, idle := clocks()
	wait := idle*3/2 + 30*time.Second
	lines := map[string]string{
		"sleep":       "sleep $WAIT",
		"time.sleep":  `python3 -c "import time; time.sleep(max(0, $DUE - time.time()))"`,
		"asyncio":     `python3 -c "import asyncio, time; asyncio.run(asyncio.sleep($DUE - time.time()))"`,
		"setTimeout":  `node -e "setTimeout(() => {}, $DUE * 1000 - Date.now() + 2)"`,
		"alarm":       `python3 -c "import signal as s, time; s.signal(s.SIGALRM, lambda *_: 0); s.alarm(int($DUE - time.time()) + 1); s.pause()"`,
		"in a server": `python3 -c "import socket, time; s = socket.create_server(('', 8000)); time.sleep(max(0, $DUE - time.time()))"`,
	}
	// This is how a Jupyter cell starts a program: the kernel listens, and its own input is a pipe.
	lines["from a server"] = `: | python3 -c "import socket, subprocess; s = socket.create_server(('', 8000))
subprocess.run(['python3', '-c', 'import asyncio, time; asyncio.run(asyncio.sleep($DUE - time.time()))'])"`
	jobs := map[string]job{}
	for name, line := range lines {
		jobs[name] = startJob(t, s, s.Create(t, append(flags, "--template", "agent")...), line, wait)
	}
	for name, j := range jobs {
		t.Run(name, func(t *testing.T) {
			j.wantFinished(t, s)
			wantHibernation(t, s, j.id, "idle")
		})
	}
}

// Each turn of a loop would add its own lateness.
func TestJobsThatPollDoNotDrift(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	flags, idle := clocks()
	turn := max(2*time.Second, idle/20)
	turns := int(idle*3/2/turn) + 4
	line := fmt.Sprintf(`python3 -c "import time; [time.sleep($WAIT / %d) for _ in range(%[1]d)]"`, turns)
	id := s.Create(t, flags...)
	startJob(t, s, id, line, time.Duration(turns)*turn).wantFinished(t, s)
	if len(s.EventsOfType(t, id, "pause")) == 0 {
		t.Error("a job that only polls kept its sandbox awake")
	}
}

func TestJobsOfCronRunInASleepingSandbox(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	flags, idle := clocks()
	id := s.Create(t, flags...)
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		t.Fatal(err)
	}
	s.CLI(t, "cp", busybox, id+":/home/user/busybox")
	due := time.Now().UTC().Add(idle*3/2 + 70*time.Second).Truncate(time.Minute)
	s.Exec(t, id, fmt.Sprintf(`mkdir tabs; touch errors
		echo '%d %d * * * date +%%s.%%N >/home/user/finished; pkill -x busybox' | sudo tee tabs/root
		sudo ./busybox crond -c $PWD/tabs </dev/null`, due.Minute(), due.Hour()))
	harness.Until(t, "it sleeps until cron's next minute", func() bool {
		return strings.HasPrefix(s.Inspect(t, id).String("wakeFor"), "busybox (PID ")
	})
	job{id: id, due: due}.wantFinished(t, s)
}

func TestJobsFinishAcrossRestartsOfTheServer(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	var jobs []job
	for _, state := range []string{"paused", "running"} {
		id := s.Create(t, "--auto-pause", map[string]string{"paused": "500ms", "running": "never"}[state])
		jobs = append(jobs, startJob(t, s, id, "sleep $WAIT", 25*time.Second))
		s.WaitState(t, id, state)
	}
	s.Kill(t)
	s.Start(t)
	s.Restart(t)
	for _, j := range jobs {
		s.CLI(t, "update", j.id, "--auto-pause", "500ms", "--hibernate-after", "1s")
	}
	for _, j := range jobs {
		j.wantFinished(t, s)
		wantHibernation(t, s, j.id, "shutdown")
	}
}

func TestInspectShowsTheTimerUntilTheUserStopsIt(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	for _, stop := range []string{"hibernate", "pause"} {
		id := s.Create(t, "--auto-pause", "500ms", "--hibernate-after", "1s")
		j := startJob(t, s, id, "sleep $WAIT", time.Hour)
		s.WaitState(t, id, "hibernated")
		sb := s.Inspect(t, id)
		if off := sb.Time("wakeAt").Sub(j.due).Abs(); off > time.Minute || !strings.HasPrefix(sb.String("wakeFor"), "sleep (PID ") {
			t.Errorf("the job is due at %v, but inspect shows %v", j.due, sb)
		}
		s.CLI(t, stop, id)
		if sb := s.Inspect(t, id); sb["wakeAt"] != nil {
			t.Errorf("after %s, inspect shows %v", stop, sb)
		}
	}
}

func TestTimersThatCameDueFireAtTheWake(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	const asleep = 3 * time.Second
	clock := `python3 -c 'import time; print(time.monotonic())'`
	before := unixTime(t, s.Exec(t, id, clock))
	s.CLI(t, "hibernate", id)
	time.Sleep(asleep)
	if passed := unixTime(t, s.Exec(t, id, clock)).Sub(before); passed < asleep {
		t.Errorf("the monotonic clock moved by %v in a hibernation of %v", passed, asleep)
	}
}

func TestIdleServersHibernateAndStaySo(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	flags, idle := clocks()
	type server struct{ template, start, ready string }
	servers := map[string]server{
		"http.server": {"base", "python3 -m http.server 8000", "curl -sf localhost:8000"},
		"Node":        {"agent", `node -e 'require("http").createServer((_, r) => r.end()).listen(8000); setInterval(() => {}, 1000)'`, "curl -sf localhost:8000"},
		"Jupyter":     {"code-interpreter-v1", "true", `curl -sf localhost:49999/execute -H 'content-type: application/json' -d '{"code": "1"}'`},
		"shell":       {"base", `python3 -c 'import os, pty; pid, _ = pty.fork(); os.wait() if pid else os.execlp("bash", "bash")'`, "pgrep -fx bash"},
	}
	if long {
		servers["Vite"] = server{"agent", "cd web && echo hello >index.html && npx vite --port 8000", "curl -sf localhost:8000"}
		servers["PostgreSQL"] = server{"base", "bin/initdb data && bin/postgres -D data", "bin/psql -h localhost postgres -c 'select 1'"}
		servers["Redis"] = server{"base", "bin/redis-server", "bin/redis-cli ping"}
		servers["tmux"] = server{"base", "bin/tmux new-session -d", "bin/tmux has-session"}
	}
	ids := map[string]string{}
	for name, server := range servers {
		id := s.Create(t, append(flags, "--template", server.template)...)
		if strings.HasPrefix(server.start, "bin/") || name == "Vite" {
			s.CLI(t, "cp", harness.Cache("servers", "servers.tar"), id+":/tmp/servers.tar")
			// The programs look for their files where they were first installed.
			prefix := harness.Cache("servers", "files")
			s.Exec(t, id, fmt.Sprintf("tar -xf /tmp/servers.tar && sudo mkdir -p %q && sudo ln -s $PWD %q", filepath.Dir(prefix), prefix))
		}
		s.Exec(t, id, fmt.Sprintf("(%s) >log 2>&1 </dev/null & timeout 100 sh -c %q || { cat log >&2; false; }",
			server.start, "until "+server.ready+"; do sleep 0.2; done"))
		ids[name] = id
	}
	time.Sleep(idle)
	for name, id := range ids {
		t.Run(name, func(t *testing.T) {
			harness.Eventually(t, func() error {
				if sb := s.Inspect(t, id); sb.String("state") != "hibernated" || sb["wakeAt"] != nil {
					return fmt.Errorf("it is %s, with a timer for %q", sb.String("state"), sb.String("wakeFor"))
				}
				return nil
			})
			s.Exec(t, id, servers[name].ready)
		})
	}
}
