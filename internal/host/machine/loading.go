package machine

import (
	"time"
)

const (
	loadingPoll = 5 * time.Millisecond
	// stalledPoll is for a guest that was frozen before it had loaded.
	stalledPoll = 100 * time.Millisecond
)

// countLoadingAsOverhead keeps the rest of a restore off the tenant's clock. The sentry goes on loading pages
// while the guest runs, so until it has them all only the guest's own processes count.
func (m *Machine) countLoadingAsOverhead() {
	end := m.countSentryAsOverhead()
	go func() {
		defer end()
		for holds := m.sentry.Holding(m.image.Pages); ; {
			more := holds()
			m.mu.Lock()
			progressed := m.countAsOverhead() > 0
			m.mu.Unlock()
			switch {
			case !more:
				return
			case progressed:
				time.Sleep(loadingPoll)
			default:
				time.Sleep(stalledPoll)
			}
		}
	}()
}

// countSentryAsOverhead leaves only the guest's own processes on the tenant's clock, until end is called.
func (m *Machine) countSentryAsOverhead() (end func()) {
	used, err := m.sentry.CPU()
	if err != nil {
		return func() {}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.chores++; m.chores == 1 {
		m.sentryCPU = used
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.countAsOverhead()
		m.chores--
	}
}

// countAsOverhead counts as overhead what a sentry with chores has used since the last call, and returns
// that. The caller holds mu.
func (m *Machine) countAsOverhead() time.Duration {
	if m.chores == 0 {
		return 0
	}
	used, err := m.sentry.CPU()
	if err != nil {
		return 0
	}
	added := used - m.sentryCPU
	m.sentryCPU = used
	m.overhead += added
	return added
}
