package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/fault"
	"torpor/internal/gvisor"
	"torpor/internal/machine"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const adoptLimit = time.Minute

// Start adopts the guests that outlived the last server, removes whatever it left half done, and
// starts the clocks.
func (m *Manager) Start(ctx context.Context) error {
	ctx = sandbox.AsSystem(context.WithoutCancel(ctx))
	if m.Volumes != nil {
		m.host.Volumes = m.Volumes
	}
	if err := os.MkdirAll(m.host.Data.Memory(""), 0o700); err != nil {
		return err
	}
	placed, err := m.store.PlacedSandboxes(ctx)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var kept []sandbox.Placement
	var work errgroup.Group
	work.SetLimit(cap(m.starts))
	for _, sb := range placed {
		work.Go(func() error {
			o := m.hold(sb.ID)
			defer o.release()
			o.load.Do(func() { o.publish(sb) })
			o.turn <- struct{}{}
			defer o.passTurn()
			adopted, err := o.adopt(ctx)
			mu.Lock()
			defer mu.Unlock()
			if adopted {
				kept = append(kept, sb.Host)
			}
			return err
		})
	}
	if err := work.Wait(); err != nil {
		return fmt.Errorf("adopt sandboxes: %w", err)
	}
	if err := m.host.Sweep(kept); err != nil {
		m.log.Error("cannot remove all that the last server left", "error", err)
	}
	if err := m.tidy(ctx, placed); err != nil {
		return err
	}
	// No clock may run before this. The image that a hibernation is writing is listed as a leftover,
	// so tidy would delete it.
	for _, o := range m.liveOwners() {
		if guest := o.liveGuest(); guest != nil {
			o.startWatching(guest)
		}
		o.release()
	}
	clocks := &sweeper{m: m}
	m.every(sweepGap, clocks.sweep)
	if m.Cluster != nil {
		m.every(2*sweepGap, clocks.sweepOrphans)
		m.every(borrowGap, m.returnLoans)
		m.background.Go(m.clearStrays)
	}
	m.every(reclaimGap, m.reclaimSpace)
	m.background.Go(m.guardSpace)
	m.background.Go(m.guardMemory)
	m.background.Go(m.keepPool)
	return nil
}

// adopt takes over the sandbox's guest, or reports the loss of its memory.
func (o *owner) adopt(ctx context.Context) (adopted bool, err error) {
	start, sb := time.Now(), o.current()
	if sb.Hidden {
		return false, nil
	}
	if o.m.isRetired(sb.Build.Engine) {
		return false, o.loseMemory(ctx, fmt.Sprintf("its engine, %s, was retired", sb.Build.Engine))
	}
	mach, err := o.reach(ctx, sb)
	if err != nil {
		return false, o.loseMemory(ctx, "the server was restarted and could not adopt it: "+o.m.explain(o.id, err))
	}
	next := sb
	if !sb.State.Live() {
		next = wakeup{cause: sandbox.CauseCrash}.awake(sb)
	}
	next.Host = mach.Placement()
	if next.State == sandbox.Running {
		// The last server did not store its requests, so one may have come just before it died.
		next.WorkUntil = start.Add(o.m.opts.TimeoutGrace)
	}
	guest := newGuest(mach, next.Boots)
	o.logFailure("find the last periodic snapshot", o.resumeSnapshotClock(ctx, guest, next))
	commit := events(newEvent(ctx, sandbox.EventAdopt, sb, next, sandbox.CauseCrash, start))
	if !sb.State.Live() {
		commit.Events = append(commit.Events, o.onResume(ctx, guest, sb, next, wakeup{cause: sandbox.CauseCrash})...)
	}
	if err := o.persist(ctx, "adopt", next, commit); err != nil {
		mach.Release()
		return false, err
	}
	guest.warned = next.Hold != sandbox.HoldNone
	o.publishGuest(guest, next)
	return true, nil
}

// reach puts a surviving guest in the state that its record has, whichever step it was left at.
func (o *owner) reach(ctx context.Context, sb sandbox.Sandbox) (*machine.Machine, error) {
	ctx, cancel := context.WithTimeout(ctx, adoptLimit)
	defer cancel()
	mach, err := o.m.host.Adopt(ctx, sb)
	if err != nil {
		return nil, err
	}
	err = mach.Continue(ctx)
	switch {
	case err != nil:
	case sb.State == sandbox.Paused:
		err = mach.Freeze(ctx)
	case !sb.State.Live():
		// The last server died during this restore, perhaps before it had checked the pages.
		if err = mach.Recheck(ctx, o.m.host.Data.Memory(sb.Host.Restoring)); err == nil {
			config := configOf(sb)
			config.Restored = true
			err = mach.Configure(ctx, config)
		}
	}
	if err != nil {
		// Sweep would leave its link, which this server has adopted.
		o.m.destroy(context.WithoutCancel(ctx), mach)
		return nil, err
	}
	return mach, nil
}

// tidy removes build steps, forks' saves, leftover files, and the engines that nothing names.
func (m *Manager) tidy(ctx context.Context, placed []sandbox.Sandbox) error {
	for _, sb := range placed {
		if sb.Hidden {
			if err := m.Delete(ctx, sb.ID); err != nil {
				return err
			}
		}
	}
	saves, _, err := m.store.Snapshots(ctx, sandbox.SnapshotFilter{Reason: sandbox.ReasonFork, Limit: store.MaxPage})
	for _, snap := range saves {
		if m.mine(snap.Owner) {
			err = errors.Join(err, m.DeleteSnapshot(ctx, snap.ID))
		}
	}
	if err != nil {
		return err
	}
	_ = fault.Point("startup.tidy")
	leftovers, err := m.store.Leftovers(ctx)
	if err != nil {
		return err
	}
	m.discard(ctx, leftovers)
	refs, err := m.store.References(ctx)
	if err != nil {
		return err
	}
	return gvisor.Collect(m.host.Data, m.opts.Build, refs.Engines, refs.Agents)
}
