//go:build upgrade

package upgrade

import (
	"testing"

	"torpor/test/harness"
)

// work is a sandbox together with what it should hold.
type work struct {
	id string
	// files is a checksum, and pid is of a process that holds a deleted file open.
	files, pid string
	// count is the value of a counter that only its memory has.
	count int
}

const (
	writeFiles = `head -c 2M /dev/urandom > notes; ln -s notes link; chmod 640 notes; sudo rm /etc/debian_version; ` + readFiles
	readFiles  = `{ cat link; stat -c '%a %U' notes; ls /etc/debian_version; } 2>&1 | md5sum`
	// The holder waits on a FIFO and not on a timer, so that it gives its sandbox no reason to wake.
	startHolder = `mkfifo /dev/shm/never; exec 7<> held; echo held >&7; rm held; cat /dev/shm/never > /dev/null 2>&1 & echo $!`
	readHolder  = `pid=$(pgrep -x cat); echo $pid $(< /proc/$pid/fd/7)`
)

func beginWork(t *testing.T, s *harness.Server, id string) *work {
	t.Helper()
	w := &work{id: id, files: s.Exec(t, id, writeFiles), pid: s.Exec(t, id, startHolder)}
	s.StartCounter(t, id)
	w.wantWhole(t, s)
	return w
}

// as is the same work in a copy of the sandbox.
func (w *work) as(id string) *work {
	copied := *w
	copied.id = id
	return &copied
}

// wantWhole wakes the sandbox, and checks its files and its memory.
func (w *work) wantWhole(t *testing.T, s *harness.Server) {
	t.Helper()
	s.WantOutput(t, w.id, readFiles+"; "+readHolder, w.files+"\n"+w.pid+" held")
	w.count++
	s.WantCount(t, w.id, w.count)
	if lost := s.EventsOfType(t, w.id, "memory-lost"); len(lost) > 0 {
		t.Errorf("a loss is reported: %v", lost)
	}
}
