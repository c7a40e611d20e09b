package machine

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/host/gvisor"
	"torpor/internal/sandbox"
)

// oomKillWindow is how long a kill by the host is taken for the cause of a death. The host may also
// kill one of the guest's processes, which the kernel outlives.
const oomKillWindow = 10 * time.Second

// Death says why the guest's kernel ended. Only the operator sees the whole of a crash's log.
func (m *Machine) Death() error {
	m.diagnosis.Do(func() {
		log := m.container.CrashLog()
		m.death = m.damageFound()
		if m.death != nil {
			return
		}
		m.death = sandbox.Errorf(sandbox.Internal, "the sandbox's kernel %s", m.causeOfDeath(log))
		if log != "" {
			m.death = errors.Join(m.death, errors.New(log))
		}
	})
	return m.death
}

func (m *Machine) causeOfDeath(log string) string {
	var (
		status syscall.WaitStatus
		known  bool
	)
	if m.sentry != nil {
		status, known = m.sentry.ExitStatus()
	}
	crash := gvisor.CrashLine(log)
	switch {
	case strings.Contains(log, "failed to create new OS thread"), crash != "" && m.group.ReachedTaskLimit():
		return "crashed at the host's limit on processes and threads: " + crash
	case crash != "":
		return "crashed: " + crash
	case m.hadRecentOOMKill():
		return "was ended by the host's out-of-memory killer"
	case known && status.Signaled():
		return fmt.Sprintf("was killed by %s on the host", unix.SignalName(status.Signal()))
	case m.group.ReachedTaskLimit():
		return "ended at the host's limit on processes and threads"
	case known:
		return fmt.Sprintf("ended with its first process, the guest agent, whose exit status was %d", status.ExitStatus())
	}
	return "ended with no crash and no lack of memory, as it does when it is killed on the host"
}

func (m *Machine) hadRecentOOMKill() bool {
	m.Usage()
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.oomKillSeen) < oomKillWindow
}

func (m *Machine) noteOOMKills(count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if count > m.oomKills {
		m.oomKills, m.oomKillSeen = count, time.Now()
	}
}
