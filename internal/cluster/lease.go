package cluster

import (
	"context"
	"fmt"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
)

// Each of these is in twelfths of the lease, counted from before a renewal was sent. The worker
// starts nothing new, then its guests are frozen, and only then may others take them.
const (
	renewAfter   = 2
	renewalLimit = 4
	heldFor      = 9
	freezeAfter  = 10
)

var errLapsed = sandbox.Errorf(sandbox.Unavailable,
	"this worker cannot reach the cluster's database, PostgreSQL, so its sandboxes are frozen until it can: try again shortly")

func (m *Member) twelfths(n int) time.Duration { return m.opts.Lease / 12 * time.Duration(n) }

// CheckLease returns an error while the worker's guests are frozen, or about to be. On one machine it
// never does.
func (m *Member) CheckLease() error {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Now().Before(m.heldUntil) {
		return nil
	}
	return errLapsed
}

// JustBack reports whether this worker has only lately regained its lease. If the database was away,
// the others that are without theirs are about to return too.
func (m *Member) JustBack() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.regainedAt) < m.opts.Lease/2
}

// AwaitLease returns once CheckLease gives nil, or ctx has ended.
func (m *Member) AwaitLease(ctx context.Context) {
	for m.CheckLease() != nil && wait.For(ctx, m.twelfths(1)/4) {
	}
}

func (m *Member) keepLease(ctx context.Context) {
	failing, lapsed := false, false
	for gap := m.twelfths(renewAfter); wait.For(ctx, gap); {
		err := m.renew(ctx)
		switch {
		case ctx.Err() != nil:
		case err == nil && failing:
			m.opts.Log.Info("the lease is renewed again")
		case err != nil && !failing:
			m.opts.Log.Warn("cannot renew the lease", "error", err)
		case !lapsed && m.CheckLease() != nil:
			m.opts.Log.Error("the lease has run out: every sandbox here is frozen until it is renewed", "error", err)
		}
		lapsed = failing && m.CheckLease() != nil
		if failing, gap = err != nil, m.twelfths(renewAfter); failing {
			gap = m.twelfths(1) / 2
		}
	}
}

func (m *Member) renew(ctx context.Context) error {
	m.renewing.Lock()
	defer m.renewing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, m.twelfths(renewalLimit))
	defer cancel()
	self, sent := m.Self(), time.Now()
	if err := m.opts.Store.RenewLease(ctx, self); err != nil {
		return err
	}
	// Nothing can be taken from here on, and all that was taken before is among the strays.
	strays, err := m.opts.Store.Strays(ctx)
	if err != nil {
		return err
	}
	if err := m.attached().Disown(strays); err != nil {
		return fmt.Errorf("end the guests of sandboxes that have moved: %w", err)
	}
	if err := m.opts.Brake.RunFor(sent, m.twelfths(freezeAfter)); err != nil {
		select {
		case m.opts.Failed <- err:
		default:
		}
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.heldUntil.IsZero() && time.Now().After(m.heldUntil) {
		m.regainedAt = time.Now()
	}
	m.heldUntil = sent.Add(m.twelfths(heldFor))
	return nil
}
