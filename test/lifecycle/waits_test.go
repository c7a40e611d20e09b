package lifecycle

import (
	"testing"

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

func TestOnlyTheDocumentedCallsAreInterrupted(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t)
	s.CLI(t, "cp", harness.Root("test", "lifecycle", "testdata", "blocked.py"), id+":/home/user/blocked.py")
	const allAsleep = `until ! ps -C python3 -o state= | grep -q R; do sleep 0.1; done; `
	s.WantOutput(t, id, "python3 blocked.py >errors 2>&1; "+allAsleep+"sleep 1; cat errors returned", "")
	s.CLI(t, "hibernate", id)
	s.WantOutput(t, id, `until [ $(wc -l <returned) -ge 3 ]; do sleep 0.1; done; `+allAsleep+"sort returned",
		"epoll_wait with a timeout: EINTR\nsemtimedop: EINTR\nsigtimedwait: EINTR")
}
