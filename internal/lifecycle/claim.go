package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/cluster"
	"torpor/internal/cluster/detour"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// claimKey holds a claimMode in the context of a transition.
type claimKey struct{}

// claimMode says how far a transition may go to get a sandbox of another worker.
type claimMode struct {
	// chosen means that this worker need not ask whether another would suit better. It then takes
	// the sandbox only from that owner.
	chosen bool
	from   sandbox.Owner
	// evenEmpty takes a sandbox of which the archive has nothing.
	evenEmpty bool
}

// mine reports whether the record is this worker's to change. On one machine all are.
func (m *Manager) mine(owner sandbox.Owner) bool { return owner.Worker == m.Cluster.ID() }

func (o *owner) stored() sandbox.Sandbox {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.record.Clone()
}

// refresh learns what other workers have done to a sandbox that has no guest here.
func (o *owner) refresh(ctx context.Context) error {
	if o.liveGuest() != nil {
		return nil
	}
	sb, found, err := o.m.store.Sandbox(ctx, "", o.id)
	if err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	known := o.record.Owner.Fence
	switch {
	case o.guest != nil:
	case !found && o.exists():
		o.record.State = sandbox.Deleted
		o.announce()
	// Under this worker's own fence, the holder of the turn knows better.
	case found && (sb.Owner.Fence > known || (sb.Owner.Fence == known && !o.m.mine(sb.Owner))):
		o.record = sb
		o.announce()
	}
	return nil
}

// claim makes the sandbox this worker's, or says where its request should go. Every turn starts with it.
func (o *owner) claim(ctx context.Context) error {
	sb, m := o.stored(), o.m
	if m.mine(sb.Owner) {
		return nil
	}
	mode, _ := ctx.Value(claimKey{}).(claimMode)
	if ctx.Value(shutdownKey{}) != nil || (mode.chosen && mode.from != sb.Owner) {
		return sandbox.ErrMoved
	}
	if !mode.chosen {
		worker, err := m.Cluster.Route(ctx, sb, detour.Of(ctx).Sender())
		if err != nil {
			return err
		} else if worker != m.Cluster.ID() {
			return &elsewhere{worker}
		}
	}
	next, commit, err := m.inherit(ctx, sb, mode)
	if err != nil {
		return err
	}
	if err := withFaultPoints("claim", func() error { return m.store.Claim(ctx, sb, commit, m.Cluster.Lease()) }); err != nil {
		return err
	}
	o.publish(next)
	return nil
}

// inherit returns the record of another worker's sandbox as this worker will have it.
func (m *Manager) inherit(ctx context.Context, sb sandbox.Sandbox, mode claimMode) (next sandbox.Sandbox, commit store.Commit, err error) {
	start, cause, detail := time.Now(), sb.Cause, "to "+m.Cluster.Owner().Name
	next = sb.Clone()
	stray := &store.Stray{Worker: sb.Owner.Worker, ID: fmt.Sprint(sb.ID, "/", sb.Owner.Fence), Files: store.Files(sb.Saved, sb.Scratch)}
	if !sb.Movable() {
		var loss string
		if next, loss, err = m.fallBack(ctx, sb, mode); err != nil {
			return next, commit, err
		}
		cause, stray.Files, stray.Newer = sandbox.CauseCrash, nil, &sb
		commit = events(withDetail(newEvent(ctx, sandbox.EventMemoryLost, sb, next, cause, start), loss))
	}
	if sb.Owner.Worker != "" {
		commit.Stray, detail = stray, "from "+sb.Owner.Name+" "+detail
	}
	// New names keep these files apart from any that this worker had before, and has yet to remove.
	if next.Saved.Disk = newDiskName(); next.Saved.Memory != "" {
		next.Saved.Memory = newMemoryName()
	}
	next.Scratch, next.Archive.Evicted, next.Owner = "", true, m.Cluster.Owner()
	next.Owner.Fence = sb.Owner.Fence + 1
	commit.Sandbox = &next
	commit.Events = append(commit.Events, withDetail(newEvent(ctx, sandbox.EventMove, next, next, cause, start), detail))
	return next, commit, nil
}

// fallBack returns the record of a lost worker's sandbox as the archive has it, and says what is lost.
// Any memory there is spent, since the sandbox has run on from it.
func (m *Manager) fallBack(ctx context.Context, sb sandbox.Sandbox, mode claimMode) (next sandbox.Sandbox, loss string, err error) {
	worker, err := m.Cluster.Find(ctx, sb.Owner.Worker)
	if err != nil {
		return next, "", err
	} else if worker.Live() {
		return next, "", store.ErrLeaseHeld
	}
	next, loss = sb.Clone(), fmt.Sprintf("worker %s was lost", sb.Owner.Name)
	if sb.State != sandbox.Expired {
		next = withoutGuest(next, sandbox.Hibernated, sandbox.CauseCrash)
	}
	next.Saved, next.MemoryLostAt, next.Interrupted, next.Revision = sandbox.Saved{}, time.Now(), false, sb.Revision+1
	const ifItReturns = "If that worker returns, its files are kept as a snapshot"
	if sb.Archive.At.IsZero() {
		if !mode.evenEmpty {
			return next, "", sandbox.Errorf(sandbox.Unavailable, "sandbox %s is only on worker %s, which was lost before it had copied it: wait for that worker to return", sb.ID, sb.Owner.Name)
		}
		return next, loss + " before it had copied the sandbox. " + ifItReturns, nil
	}
	age := max(time.Since(sb.Archive.At)+worker.LeaseLeft-worker.Lease, time.Second).Round(time.Second)
	// A rollback since the copy may have changed these.
	copied, err := m.Archive.Copied(ctx, sb.ID)
	if err != nil && !mode.evenEmpty {
		return next, "", sandbox.Errorf(sandbox.Unavailable, "the worker of sandbox %s was lost, and its copy in the archive cannot be read: %v", sb.ID, err)
	} else if err != nil && mode.chosen {
		return next, "", err
	} else if err == nil {
		next.Image, next.Resources = copied.Image, copied.Resources
	}
	return next, fmt.Sprintf("%s, so the sandbox boots from its copy of %s, which was then %s old; later work is lost. %s",
		loss, sb.Archive.At.UTC().Format(time.RFC3339), units.FormatDuration(age), ifItReturns), nil
}

// abandonAfter, in leases, is how long the sandboxes of a lost worker wait for it if nobody asks for them.
const abandonAfter = 20

// sweepOrphans acts for the sandboxes that no worker looks after.
func (s *sweeper) sweepOrphans(ctx context.Context) {
	member := s.m.Cluster
	if member.CheckLease() != nil || member.Draining() || member.JustBack() {
		return
	}
	orphans, err := s.m.store.OrphanedSandboxes(ctx, time.Now(), abandonAfter*member.Lease())
	if err != nil && ctx.Err() == nil && sandbox.KindOf(err) != sandbox.Unavailable {
		s.m.log.Warn("cannot find the sandboxes that have no worker", "error", err)
	}
	for _, sb := range orphans {
		if !member.Inherits(sb, (sb.Interrupted || isDue(sb.RestoreAt())) && sb.Movable()) {
			continue
		}
		lost, err := member.Find(ctx, sb.Owner.Worker)
		abandoned := err == nil && lost.LeaseLeft < -abandonAfter*member.Lease()
		// A clock that is due is no reason to give up work which may yet come back.
		if sb.Movable() || abandoned {
			s.act(context.WithValue(ctx, claimKey{}, claimMode{chosen: true, from: sb.Owner, evenEmpty: abandoned}), sb.ID)
		}
	}
}

// isTransient matches the errors that pass once a move has ended, or a lease has run out.
func isTransient(err error) bool {
	return errors.Is(err, sandbox.ErrMoved) || errors.Is(err, store.ErrLeaseHeld) || errors.Is(err, cluster.ErrNoneReady) || errors.Is(err, errAwaitingCopy)
}
