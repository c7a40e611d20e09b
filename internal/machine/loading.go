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
	counted, err := m.sentry.CPU()
	if err != nil {
		return
	}
	go func() {
		for holds := m.sentry.Holding(m.image.Pages); ; {
			loading := holds()
			used, err := m.sentry.CPU()
			if err != nil {
				return
			}
			m.addOverhead(used - counted)
			switch {
			case !loading:
				return
			case used == counted:
				time.Sleep(stalledPoll)
			default:
				time.Sleep(loadingPoll)
			}
			counted = used
		}
	}()
}

func (m *Machine) addOverhead(cpu time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.excused {
		m.overhead += cpu
	}
}
