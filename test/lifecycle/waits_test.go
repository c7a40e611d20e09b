package lifecycle

import (
	"testing"
	"time"

	"torpor/test/harness"
)

func TestProcessesThatWaitAtPipesAndLocksGoOnWaiting(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	s.Exec(t, id, `mkfifo in out; exec 3>lock; flock 3
		{ cat in >read 3>&- & (echo written >out) 3>&- & flock lock echo locked >taken 3>&- & } 2>errors
		until [ $(pgrep -cx 'cat|flock') = 2 ]; do sleep 0.1; done; sleep infinity >/dev/null 2>&1 & echo $! >holder`)
	s.CLI(t, "hibernate", id)
	s.WantOutput(t, id, `timeout 60 sh -c 'echo read >in; cat out'; kill $(cat holder)
		until [ -s errors ] || [ -s read -a -s taken ]; do sleep 0.1; done; cat read taken errors`, "written\nread\nlocked")
}

func TestHibernationInterruptsNoSystemCall(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	s.CLI(t, "cp", harness.Root("test", "lifecycle", "testdata", "blocked.py"), id+":/home/user/blocked.py")
	const allAsleep = `until ! ps -C python3 -o state= | grep -q R; do sleep 0.1; done; `
	s.WantOutput(t, id, "python3 blocked.py >errors 2>&1; "+allAsleep+"sleep 1; cat errors returned", "")
	s.CLI(t, "hibernate", id)
	s.WantOutput(t, id, allAsleep+"sleep 1; cat returned", "")
}

// The timeouts are a day long, so only the sandbox's own account of its next timer can tell.
func TestHibernationRestartsNoTimeout(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	for _, call := range []string{"epoll_wait with a timeout", "poll with a timeout", "recv of UDP with a timeout"} {
		id := s.Create(t, "--auto-pause", "500ms")
		s.CLI(t, "cp", harness.Root("test", "lifecycle", "testdata", "blocked.py"), id+":/home/user/blocked.py")
		s.Exec(t, id, "python3 blocked.py '"+call+"' >errors 2>&1")
		s.WaitState(t, id, "paused")
		before := s.Inspect(t, id).Time("wakeAt")
		s.CLI(t, "hibernate", id)
		const asleep = 2 * time.Second
		time.Sleep(asleep)
		s.CLI(t, "resume", id)
		s.WaitState(t, id, "paused")
		if moved := s.Inspect(t, id).Time("wakeAt").Sub(before); moved >= asleep {
			t.Errorf("a hibernation moved the end of %s by %v", call, moved)
		}
	}
}
