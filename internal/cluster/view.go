package cluster

import (
	"context"
	"slices"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/store"
)

const (
	// forgetAfter is how long a lost worker may still bring back newer files.
	forgetAfter    = 30 * 24 * time.Hour
	forgetInterval = time.Hour
)

// Workers reads every worker afresh, in the order that they joined.
func (m *Member) Workers(ctx context.Context) ([]store.Worker, error) {
	asked := time.Now()
	workers, err := m.opts.Store.Workers(ctx)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if asked.After(m.readAt) {
		m.workers, m.readAt = slices.Clone(workers), asked
	}
	return workers, nil
}

// view returns the workers as last read, with what has since passed of their leases taken off.
func (m *Member) view() []store.Worker {
	m.mu.Lock()
	defer m.mu.Unlock()
	workers, age := slices.Clone(m.workers), time.Since(m.readAt)
	for i := range workers {
		workers[i].LeaseLeft -= age
		workers[i].SinceRefusal += age
	}
	return workers
}

func (m *Member) keepView(ctx context.Context) {
	for forgot := time.Now(); wait.For(ctx, m.twelfths(renewAfter)); {
		limited, cancel := context.WithTimeout(ctx, m.opts.Lease)
		_, err := m.Workers(limited) // keepLease reports an outage.
		if err == nil && m.Leads() && time.Since(forgot) > forgetInterval && m.opts.Store.ForgetWorkers(limited, forgetAfter) == nil {
			forgot = time.Now()
		}
		cancel()
	}
}

// Find returns a worker, which is zero if the cluster has none of that id. It asks the store
// before it says that one is not ready.
func (m *Member) Find(ctx context.Context, id string) (store.Worker, error) {
	pick := func(workers []store.Worker) store.Worker {
		if i := slices.IndexFunc(workers, func(w store.Worker) bool { return w.ID == id }); i >= 0 {
			return workers[i]
		}
		return store.Worker{}
	}
	if w := pick(m.view()); isReady(w) || id == "" {
		return w, nil
	}
	workers, err := m.Workers(ctx)
	return pick(workers), err
}

// Gone reports whether another worker has stopped, or else is gone by the store's rule, which allows
// for an outage of the database, and has been without its lease for the given number of leases.
func (m *Member) Gone(ctx context.Context, id string, leases float64) bool {
	w, err := m.Find(ctx, id)
	if err != nil || w.Live() || m.IsSelf(id) {
		return false
	}
	return w.ID == "" || w.Phase == store.Stopped || (w.Gone && -w.LeaseLeft.Seconds() >= leases*w.Lease.Seconds())
}

// Suspect notes that a worker took no connection, so that nothing is placed on it for a while.
func (m *Member) Suspect(ctx context.Context, id string) {
	m.mu.Lock()
	for other, since := range m.suspects {
		if time.Since(since) > m.opts.Lease {
			delete(m.suspects, other)
		}
	}
	m.suspects[id] = time.Now()
	m.mu.Unlock()
	_, _ = m.Workers(ctx) // It may have come back at another address.
}

// available reports whether a worker takes sandboxes, as far as this one can tell.
func (m *Member) available(w store.Worker) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return isReady(w) && time.Since(m.suspects[w.ID]) > m.twelfths(renewalTimeout)
}
