package cluster

import (
	"context"
	"fmt"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
)

// These times are in twelfths of the lease, counted from just before a renewal was sent. Without
// another renewal, the worker starts nothing new after usableFor, and its guests are frozen after
// freezeAfter. Other workers may claim its sandboxes only after the whole lease. Witnesses may put all three off.
const (
	renewAfter     = 2
	renewalTimeout = 4
	usableFor      = 9
	freezeAfter    = 10
)

var errLapsed = sandbox.Errorf(sandbox.Unavailable,
	"this worker cannot reach the cluster's database, PostgreSQL, so its sandboxes are frozen until it can: try again shortly")

func (m *Member) twelfths(n int) time.Duration { return m.opts.Lease / 12 * time.Duration(n) }

// CheckLease returns an error while the worker's guests are frozen, or about to be.
func (m *Member) CheckLease() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Now().Before(m.runUntil) {
		return nil
	}
	return errLapsed
}

// JustBack reports whether this worker has only lately regained its lease. If the database was away,
// other workers are about to regain theirs, so their sleepers are best left to them. That only saves
// needless moves: Gone is the rule for when a worker's work may be given up.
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
	for interval := m.twelfths(renewAfter); wait.For(ctx, interval); {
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
		failing, interval = err != nil, m.twelfths(renewAfter)
		if failing {
			interval = m.twelfths(1) / 2
		}
	}
}

func (m *Member) renew(ctx context.Context) error {
	m.renewing.Lock()
	defer m.renewing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, m.twelfths(renewalTimeout))
	defer cancel()
	self, sent := m.Self(), time.Now()
	self.Terms = m.terms()
	if err := m.opts.Store.RenewLease(ctx, self); err != nil {
		return err
	}
	// With the lease renewed, no running sandbox can be claimed. MovedFiles lists those that already were.
	moved, err := m.opts.Store.MovedFiles(ctx)
	if err != nil {
		return err
	}
	if err := m.attached().Disown(moved); err != nil {
		return fmt.Errorf("end the guests of sandboxes that have moved: %w", err)
	}
	m.braking.Lock()
	defer m.braking.Unlock()
	if err := m.opts.Brake.RunFor(sent, m.twelfths(freezeAfter)); err != nil {
		select {
		case m.opts.Failed <- err:
		default:
		}
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.leaseUntil.IsZero() && time.Now().After(m.leaseUntil) {
		m.regainedAt = time.Now()
	}
	m.leaseUntil = sent.Add(m.twelfths(usableFor))
	m.runUntil = m.leaseUntil
	m.noteRenewal(sent)
	return nil
}
