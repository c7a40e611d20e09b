package cli

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/test/harness"
)

// asTeam runs the test beside others, as a team that has nothing yet.
func asTeam(t *testing.T, team string) *harness.Server {
	t.Parallel()
	s := harness.Shared(t)
	return s.As(s.CLI(t, "key", "create", "--team", team))
}

var cell = regexp.MustCompile(`\S+( \S+)*`)

func wantAligned(t *testing.T, table string, rows int) {
	t.Helper()
	lines := strings.Split(table, "\n")
	want(t, "rows of\n"+table, len(lines)-1, rows)
	starts := func(line string) (columns []int) {
		for _, match := range cell.FindAllStringIndex(line, -1) {
			columns = append(columns, match[0])
		}
		return columns
	}
	for _, line := range lines {
		if !slices.Equal(starts(line), starts(lines[0])) {
			t.Errorf("columns differ:\n%s\n%s", lines[0], line)
		}
	}
}

// complete returns what the shell is offered. It asks again after an empty offer, which is what a slow server gets.
func complete(t *testing.T, s *harness.Server, words ...string) (offer string) {
	t.Helper()
	harness.Until(t, fmt.Sprintf("%q has a completion", words), func() bool {
		offer = s.CLI(t, append([]string{"__complete"}, words...)...)
		return !strings.HasPrefix(offer, ":") // The last line, as in ":4", is a directive for the shell.
	})
	return offer
}

func TestListInspectAndUpdate(t *testing.T) {
	s := asTeam(t, "list")
	want(t, "an empty list", s.CLI(t, "ls", "--json"), "[]")
	plain := s.Create(t, "--auto-pause", "never")
	named := s.Create(t, "--name", "a-name-longer-than-its-heading", "--label", "run=1", "--label", "note=\x1b[2Jtwo\nlines",
		"--env", "TOKEN=hush", "--cpus", "1", "--memory", "512m", "--disk", "1GB", "--auto-delete", "7d", "--on-pause", "sync")
	s.CLI(t, "hibernate", named)

	table := s.CLI(t, "ls")
	wantAligned(t, table, 2)
	wantIn(t, table, "512MiB", "in 7d", `note=\x1b[2Jtwo\nlines,run=1`)
	want(t, "by label", s.CLI(t, "ls", "-q", "--label", "run=1"), named)
	want(t, "by state", s.CLI(t, "ls", "-q", "--state", "running,paused"), plain)
	want(t, "by both", s.CLI(t, "ls", "-q", "--label", "run=1", "--state", "running"), "")

	first := s.HTTP(t, "GET", "/torpor/v1/sandboxes?limit=1", nil)
	second := s.HTTP(t, "GET", "/torpor/v1/sandboxes?limit=1&cursor="+first.Object(t).String("nextCursor"), nil)
	wantIn(t, first.Body, named)
	wantIn(t, second.Body, plain)

	s.CLI(t, "update", named, "--label", "run=2", "--remove-label", "note", "--auto-pause", "1m", "--no-internet")
	described := strings.Join(strings.Fields(s.CLI(t, "inspect", "a-name-longer-than-its-heading")), " ")
	wantIn(t, described, "state hibernated", "labels run=2 ", "1 CPUs, 512MiB memory, 1GiB disk", "noInternet true", "autoPause 1m", "autoDelete 7d", "onPause sync", "(in 7d)")
	want(t, "secrets shown unasked", strings.Contains(described+s.CLI(t, "inspect", named, "--json"), "hush"), false)
	wantIn(t, s.CLI(t, "inspect", named, "--secrets"), "TOKEN=hush")

	wantIn(t, complete(t, s, "exec", "a-"), "a-name-longer-than-its-heading\thibernated\n")
	wantIn(t, complete(t, s, "pause", ""), plain+"\trunning\n")
	wantIn(t, complete(t, s, "cp", "file", "a-"), "a-name-longer-than-its-heading:\t")
	wantIn(t, complete(t, s, "usage", "a-"), "a-name-longer-than-its-heading\t")
	wantIn(t, complete(t, s, "create", "--template", "ba"), "base\t")
	wantIn(t, complete(t, s, "cost", "--team", ""), "list\n")
	want(t, "bash takes the script", harness.Run(exec.Command("bash", "-c", s.CLI(t, "completion", "bash")+"\ncomplete -p torpor")).Code, 0)

	s.Fails(t, "no sandbox \"missing\"", "rm", plain, "missing", named)
	s.CLI(t, "rm", "-f", plain)
	want(t, "left", s.CLI(t, "ls", "-q"), "")
}

func TestTransitionsAndTheirEvents(t *testing.T) {
	s := asTeam(t, "events")
	id := s.Create(t, "--name", "demo", "--auto-pause", "never", "--max-runtime", "1h")
	followed := start(t, s.Command("events", "-f"))
	followed.await("create")
	for _, step := range [][2]string{
		{"pause demo", "paused"},
		{"resume demo", "running"},
		{"extend demo --by 2d", "running, 2d"},
		{"hibernate demo", "hibernated"},
		{"keep-awake demo --for 2h", "kept awake until"},
		{"reboot demo", "running"},
		{"hibernate demo --files-only", "hibernated, files only"},
	} {
		wantIn(t, s.CLI(t, strings.Fields(step[0])...), id, step[1])
	}
	s.CLI(t, "rm", "demo")
	followed.await("-> deleted")

	events := s.Events(t, id)
	table := s.CLI(t, "events", id)
	wantAligned(t, table, len(events))
	wantAligned(t, strings.TrimSpace(followed.shown()), len(events))
	if !regexp.MustCompile(`hibernate +running -> hibernated +user +[0-9.]+m?s +key`).MatchString(table) {
		t.Errorf("no hibernation with its cause, duration and key in:\n%s", table)
	}
	want(t, "the newest", fmt.Sprint(s.List(t, "events", "-n", "1")), fmt.Sprint(events[len(events)-1:]))
	want(t, "those of the last hour", len(s.List(t, "events", "--since", "1h")), len(events))
}

func TestRecover(t *testing.T) {
	s := asTeam(t, "recover")
	created := s.HTTP(t, "POST", "/sandboxes", harness.Object{"templateID": "base", "timeout": 3600, "autoPause": false})
	id := created.Object(t).String("sandboxID")
	s.Exec(t, id, "echo kept > f")
	s.HTTP(t, "POST", "/sandboxes/"+id+"/timeout", harness.Object{"timeout": 1})
	s.WaitState(t, id, "expired")
	s.Fails(t, "torpor recover", "exec", id, "--", "true")
	want(t, "a resize", s.CLI(t, "update", id, "--memory", "1G"), id+" expired")
	s.CLI(t, "recover", id)
	want(t, "file and memory", s.Exec(t, id, "cat f; free -m | awk '/Mem/ {print $2}'"), "kept\n1024")
	s.CLI(t, "rm", id)
}

func TestSnapshotForkAndRollback(t *testing.T) {
	s := asTeam(t, "snapshots")
	id := s.Create(t, "--name", "demo", "--on-start", "echo start >> log", "--on-resume", "echo $TORPOR_CAUSE >> log")
	first := s.CLI(t, "snapshot", "create", "demo", "--name", "first")
	s.Exec(t, id, "echo later > f")
	files := s.CLI(t, "snapshot", "create", "demo", "--files-only")
	table := s.CLI(t, "snapshot", "ls", "demo")
	wantAligned(t, table, 2)
	wantIn(t, table, "first", "files only")
	wantIn(t, complete(t, s, "rollback", "demo", "f"), "first\t")

	children := strings.Split(s.CLI(t, "fork", "demo", "-n", "2"), "\n")
	want(t, "children", len(children), 2)
	want(t, "a child's files", s.Exec(t, children[1], "cat f; head -1 log; grep -c fork log"), "later\nstart\n1")
	s.CLI(t, append([]string{"rm"}, children...)...)

	undo := s.CLI(t, "rollback", "demo", "first")
	s.Exec(t, id, "test ! -e f")
	want(t, "what the rollback replaced", s.Exec(t, s.Create(t, "--snapshot", undo), "cat f"), "later")
	s.CLI(t, "snapshot", "rm", first, undo)
	want(t, "snapshots left", s.CLI(t, "snapshot", "ls", "-q"), files)
}

func TestInspectShowsTheArchiveAndLostMemory(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--archive", "file://"+t.TempDir())
	id := s.Create(t, "--template", "slim")
	if before := s.CLI(t, "inspect", id); strings.Contains(before, "memoryLostAt") {
		t.Errorf("nothing was lost yet:\n%s", before)
	}
	before := time.Now()
	s.PowerOff(t)
	s.Start(t)
	s.Exec(t, id, "true")
	s.CLI(t, "hibernate", id)
	s.CLI(t, "archive", "sync")
	for _, field := range []string{"memoryLostAt", "archivedAt"} {
		at := s.Inspect(t, id).Time(field)
		want(t, field+" is after the loss of power", at.After(before), true)
		wantIn(t, strings.Join(strings.Fields(s.CLI(t, "inspect", id)), " "), field+" "+at.Format(time.RFC3339))
	}
}

func TestOnTheServersMachineNoSetUpIsNeeded(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	run := func(env ...string) harness.Result {
		cmd := exec.Command(harness.Binary(), "ls")
		cmd.Env = env
		return harness.Run(cmd)
	}
	want(t, "status", run("TORPOR_DATA="+s.Data).Code, 0)
	wantIn(t, run("TORPOR_DATA="+t.TempDir()).Stderr, "no server has run in")
	wantIn(t, run("TORPOR_DATA="+s.Data, "TORPOR_URL="+s.URL+"/other").Stderr, "TORPOR_API_KEY is not")
	wantIn(t, run("TORPOR_URL="+strings.TrimPrefix(s.URL, "http://"), "TORPOR_API_KEY="+s.Key).Stderr, "is not a server's address")
	wantIn(t, s.CLI(t, "env", "--data", s.Data), "export TORPOR_URL="+s.URL+"\n", "export E2B_API_KEY="+s.Key+"\n")
}
