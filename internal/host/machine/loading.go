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
	used, err := m.sentry.CPU()
	if err != nil {
		return
	}
	m.mu.Lock()
	m.loading, m.sentryCPU = true, used
	m.mu.Unlock()
	go func() {
		for holds := m.sentry.Holding(m.image.Pages); ; {
			more := holds()
			m.mu.Lock()
			progressed := m.countAsOverhead() > 0
			more = more && m.loading
			m.loading = more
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

// countAsOverhead counts as overhead what a loading sentry has used since the last call, and returns
// that. The caller holds mu.
func (m *Machine) countAsOverhead() time.Duration {
	if !m.loading {
		return 0
	}
	used, err := m.sentry.CPU()
	if err != nil {
		m.loading = false
		return 0
	}
	added := used - m.sentryCPU
	m.sentryCPU = used
	m.overhead += added
	return added
}
