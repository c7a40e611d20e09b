package teams

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"torpor/test/harness"
)

func inThread(t *testing.T, s *harness.Server, id, thread, line string) string {
	t.Helper()
	return s.CLI(t, "exec", id, "--thread", thread, "--", line)
}

func awaitPending(t *testing.T, s *harness.Server, id string, count float64) {
	t.Helper()
	harness.Until(t, fmt.Sprint(count, " commands are pending"), func() bool {
		threads := s.List(t, "thread", "ls", id)
		return len(threads) > 0 && threads[0].Number("pending") == count
	})
}

func TestAThreadKeepsItsOwnState(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--env", "GIVEN=1")
	inThread(t, s, id, "a", `mkdir 'a b'; cd 'a b'; export E=$'it\'s\n$(x)'; plain=2; list=(x 'y z'); f() { echo "f $1"; }; unset GIVEN; umask 027; echo shared > ~/file`)
	const show, kept = `pwd; printenv E; echo "$plain ${list[1]} ${GIVEN-unset}"; f 1; umask`, "/home/user/a b\nit's\n$(x)\n2 y z unset\nf 1\n0027"
	want(t, "the same thread", inThread(t, s, id, "a", show), kept)
	want(t, "another thread", inThread(t, s, id, "b", `echo "$PWD ${E-unset} $GIVEN"; cat file`), "/home/user unset 1\nshared")

	for _, line := range []string{"set -e; false", "if then", "kill -9 $$", "exec true", "trap 'echo bye' EXIT; false"} {
		s.Try("exec", id, "--thread", "a", "--", line)
	}
	s.CLI(t, "reboot", id)
	want(t, "after failures and a reboot", inThread(t, s, id, "a", show), kept)

	want(t, "status", s.Try("exec", id, "--thread", "b", "--cwd", "/etc", "--env", "V=$x", "--", "exit 7").Code, 7)
	viaAPI := s.HTTP(t, "POST", own+"/sandboxes/"+id+"/exec", harness.Object{"thread": "b", "line": `echo "$PWD $V"`})
	want(t, "the same thread in the API", viaAPI.Object(t).String("stdout"), "/etc $x\n")

	s.Exec(t, id, "rmdir 'a b'")
	s.Fails(t, "nothing was run", "exec", id, "--thread", "a", "--", "touch ~/ran")
	s.Exec(t, id, "test ! -e ran")
	s.Fails(t, "runs as", "exec", id, "--thread", "a", "--user", "root", "--", "true")
	s.Fails(t, "not a valid name", "exec", id, "--thread", "a/b", "--", "true")

	s.CLI(t, "thread", "rm", id, "b")
	s.Fails(t, "has no thread b", "thread", "log", id, "b")
	want(t, "a thread made anew", inThread(t, s, id, "b", `echo "$PWD ${V-unset}"`), "/home/user unset")
}

func TestCallersOfOneThreadTakeTurns(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	callers := []*harness.Server{join(t, s, "turns", "member"), join(t, s, "turns", "member")}
	s = callers[0]
	id := s.Create(t)
	var running sync.WaitGroup
	for i := range 4 {
		line := fmt.Sprintf(`until [ -e go ]; do sleep 0.1; done; order=${order}%d; echo $order`, i)
		running.Go(func() {
			want(t, "exit code", callers[i%2].Try("exec", id, "--thread", "shared", "--", line).Code, 0)
		})
		awaitPending(t, s, id, float64(i+1))
	}
	s.Fails(t, "a command is running", "thread", "rm", id, "shared")
	inThread(t, s, id, "other", "touch go")
	running.Wait()

	s.CLI(t, "hibernate", id)
	log := s.List(t, "thread", "log", id, "shared")
	want(t, "entries", len(log), 4)
	for i, entry := range log {
		want(t, "output", entry.String("output"), "0123"[:i+1]+"\n")
		want(t, "key", entry.String("key"), keyID(t, callers[i%2]))
	}
	want(t, "paging", s.List(t, "thread", "log", id, "shared", "-n", "1", "--before", "3")[0].Number("seq"), 2)
	want(t, "directory", s.List(t, "thread", "ls", id)[1].String("cwd"), "/home/user")
	want(t, "state after looking", s.Inspect(t, id).String("state"), "hibernated")
}

func TestAThreadOutlastsTheServer(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t)
	inThread(t, s, id, "job", `printf 'one\e[2J\n'`)
	s.CLI(t, "exec", id, "--thread", "job", "--detach", "--", "until [ -e go ]; do sleep 0.1; done; cd /tmp; echo two; exit 3")
	s.Kill(t)
	s.Start(t)

	next := make(chan harness.Result)
	go func() { next <- s.Try("exec", id, "--thread", "job", "--", "pwd") }()
	awaitPending(t, s, id, 1)
	s.Exec(t, id, "touch go")
	want(t, "the next command", <-next, harness.Result{Stdout: "/tmp\n"})

	s.CLI(t, "exec", id, "--thread", "job", "--detach", "--", "sleep 1000")
	s.CLI(t, "reboot", id)
	inThread(t, s, id, "job", "true")
	log := s.CLI(t, "thread", "log", id, "job")
	for _, part := range []string{`  one\x1b[2J`, "exit 3 after", "  two\n", "$ pwd\n  /tmp\n", "lost\n$ sleep 1000"} {
		if !strings.Contains(log, part) {
			t.Errorf("no %q in the log:\n%s", part, log)
		}
	}
}
