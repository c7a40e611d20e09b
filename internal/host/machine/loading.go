package machine

import (
	"context"
	"time"
)

const (
	loadingPoll = 5 * time.Millisecond
	// stalledPoll is for a guest that was frozen before it had loaded.
	stalledPoll = 100 * time.Millisecond
)

// LoadPages lets a restored guest load the pages that it has not touched yet. Its kernel does so
// unasked after some seconds, so a failure only delays that.
func (m *Machine) LoadPages(ctx context.Context) { _ = m.container.LoadPages(ctx) }

// excuseLoading keeps the rest of a restore off the tenant's clock. The sentry goes on loading pages
// while the guest runs, so until it has them all only the guest's own processes count.
func (m *Machine) excuseLoading() {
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
			progressed := m.excuseSentry() > 0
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

// excuseSentry counts as overhead what a loading sentry has used since the last call, and returns
// that. The caller holds mu.
func (m *Machine) excuseSentry() time.Duration {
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
