package cluster

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// A worker that cannot renew its lease does not know whether the database is away for all, or whether others
// are about to claim its sandboxes. So each renewal names a few other workers as its witnesses, and the store
// allows no claim until one of them has said that, after the lease's end, it was bound by no promise.
//
// A witness that has lost the database too makes such a promise, for the length of a lease. While all its
// witnesses promise, without a gap, the worker's guests run on. After a gap only a renewal thaws them.

const (
	maxWitnesses = 3
	// overdueAfter, in twelfths of the lease, is when a worker takes the database to be away.
	overdueAfter = 4
	// nobody stands, among the witnesses, for a renewal that named none.
	nobody = ""
)

// AskPromise has another worker call its own Promise.
type AskPromise func(ctx context.Context, witness store.Worker) error

// Promise binds this worker for a lease from now, if it too has lately been without the database.
// witness is the id that the asker takes it to have.
func (m *Member) Promise(witness string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Workers regain the database one after another, so the first goes on promising for a while.
	troubled := time.Since(m.renewedAt) > m.twelfths(overdueAfter) || time.Since(m.recoveredAt) < m.opts.Lease
	if witness != m.ID() || m.phase == store.Stopped || !troubled {
		return sandbox.Errorf(sandbox.Conflict, "worker %s has not lost the database", m.opts.Name)
	}
	m.boundUntil = time.Now().Add(m.opts.Lease)
	return nil
}

// terms returns what a renewal that is about to be sent says of promises.
func (m *Member) terms() store.Terms {
	chosen := m.chooseWitnesses(m.view())
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	// The view goes stale without the database, so the witnesses stay the same until a renewal has succeeded.
	if !m.unanswered {
		m.witnesses = chosen
	}
	m.unanswered = true
	if len(m.witnesses) == 0 {
		m.named[nobody] = now
	}
	for _, id := range m.witnesses {
		m.named[id] = now
	}
	terms := store.Terms{Witnesses: m.witnesses, Grace: m.opts.FailoverGrace}
	if now.After(m.boundUntil) {
		terms.UnboundAt = now
	}
	return terms
}

func (m *Member) chooseWitnesses(workers []store.Worker) (ids []string) {
	// A worker of an earlier release would claim without asking any witness.
	if m.opts.FailoverGrace == 0 || slices.ContainsFunc(workers, func(w store.Worker) bool { return !w.HeedsWitnesses && w.Phase != store.Stopped }) {
		return nil
	}
	workers = slices.DeleteFunc(workers, func(w store.Worker) bool { return w.ID == m.ID() || !isReady(w) || w.Lease != m.opts.Lease })
	for len(workers) > 0 && len(ids) < maxWitnesses {
		id := favourite(workers, m.ID())
		ids, workers = append(ids, id), slices.DeleteFunc(workers, func(w store.Worker) bool { return w.ID == id })
	}
	return ids
}

// noteRenewal needs mu.
func (m *Member) noteRenewal(sent time.Time) {
	if !m.renewedAt.IsZero() && time.Since(m.renewedAt) > m.twelfths(overdueAfter) {
		m.recoveredAt = time.Now()
	}
	m.renewedAt, m.unanswered = sent, false
	maps.DeleteFunc(m.named, func(_ string, at time.Time) bool { return sent.Sub(at) > m.opts.Lease })
}

// neededWitnesses returns those that must all promise, or none if that cannot be. They are those of all recent
// renewals, since any of these may be the one that a promoted standby has.
func (m *Member) neededWitnesses() []store.Worker {
	m.mu.Lock()
	defer m.mu.Unlock()
	needed := slices.DeleteFunc(slices.Clone(m.workers), func(w store.Worker) bool { return m.named[w.ID].IsZero() })
	if len(needed) < len(m.named) {
		return nil
	}
	return needed
}

// RideOutFailovers keeps the guests running while the database is away for the witnesses too, until ctx ends.
func (m *Member) RideOutFailovers(ctx context.Context, ask AskPromise) {
	var reported time.Time
	wait.Every(ctx, m.twelfths(1), func(ctx context.Context) {
		m.mu.Lock()
		renewedAt := m.renewedAt
		m.mu.Unlock()
		asked, witnesses := time.Now(), m.neededWitnesses()
		if asked.Sub(renewedAt) < m.twelfths(overdueAfter) || len(witnesses) == 0 || m.CheckLease() != nil {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, m.twelfths(renewAfter))
		defer cancel()
		var promises errgroup.Group
		for _, witness := range witnesses {
			promises.Go(func() error { return ask(ctx, witness) })
		}
		if promises.Wait() == nil && m.runOn(renewedAt, asked) && !reported.Equal(renewedAt) {
			m.opts.Log.Warn("the database is away for other workers too, so sandboxes run on", "grace", m.opts.FailoverGrace)
			reported = renewedAt
		}
	})
}

// runOn lets the guests run as if the lease had been renewed when the witnesses were asked.
func (m *Member) runOn(renewedAt, asked time.Time) bool {
	m.braking.Lock()
	defer m.braking.Unlock()
	m.mu.Lock()
	// The wall clock, which Round selects, also counts the time that the host was suspended.
	now := time.Now()
	unbroken := m.renewedAt.Equal(renewedAt) && now.Before(m.runUntil) && now.Round(0).Before(m.runUntil.Round(0))
	m.mu.Unlock()
	since := sandbox.Earliest(asked, renewedAt.Add(m.opts.FailoverGrace))
	if !unbroken || m.opts.Brake.RunFor(since, m.twelfths(freezeAfter)) != nil {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.runUntil = since.Add(m.twelfths(usableFor))
	return true
}
