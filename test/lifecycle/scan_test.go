package lifecycle

import (
	"path/filepath"
	"testing"
	"time"

	"torpor/internal/host/gvisor"
	"torpor/test/harness"
)

// The server's own scans rarely meet a process in its exit, so this test asks the guest's kernel itself.
func TestTheScanForTimersOutlivesProcessesThatExit(t *testing.T) {
	t.Parallel()
	s := harness.StartWith(t, harness.Options{Flags: []string{"--pool", "0"}})
	id := s.Create(t, "--auto-pause", "never")
	s.Exec(t, id, "touch go; for i in 1 2; do while [ -e go ]; do (:); done & done &>/dev/null; echo kept >/dev/shm/mark")
	guest := s.Guests()[0]
	container := &gvisor.Container{ID: guest, Dir: filepath.Join(s.Data, "run", "guests", guest)}
	answers := 0
	for start := time.Now(); time.Since(start) < harness.Patience && (answers == 0 || time.Since(start) < 3*time.Second); {
		if _, err := container.Activity(t.Context()); err == nil {
			answers++
		}
	}
	if answers == 0 {
		t.Error("the kernel never answered")
	}
	s.WantOutput(t, id, "rm go; cat /dev/shm/mark", "kept")
}
