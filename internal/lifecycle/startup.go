package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/base/fault"
	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Start adopts the guests that outlived the last server, removes whatever it left half done, and
// starts the clocks.
func (m *Manager) Start(ctx context.Context) error {
	ctx = sandbox.AsSystem(context.WithoutCancel(ctx))
	placed, err := m.store.PlacedSandboxes(ctx)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var kept []sandbox.Placement
	var work errgroup.Group
	work.SetLimit(4 * runtime.NumCPU())
	for _, sb := range placed {
		work.Go(func() error {
			c := m.controllers.ref(sb.ID)
			defer c.unref()
			c.loadOnce.Do(func() { c.publish(sb) })
			return c.do(ctx, turn{unchecked: true}, func(ctx context.Context) error {
				adopted, err := c.adopt(ctx)
				mu.Lock()
				defer mu.Unlock()
				if adopted {
					kept = append(kept, sb.Host)
				}
				return err
			})
		})
	}
	if err := work.Wait(); err != nil {
		return fmt.Errorf("adopt sandboxes: %w", err)
	}
	if err := m.opts.Machines.Sweep(kept); err != nil {
		m.log.Error("cannot remove all that the last server left", "error", err)
	}
	if err := m.tidy(ctx, placed); err != nil {
		return err
	}
	// No clock may run before this. The image that a hibernation is writing is listed as a leftover,
	// so tidy would delete it.
	for _, c := range m.controllers.live() {
		if guest := c.liveGuest(); guest != nil {
			c.startWatching(guest)
		}
		c.unref()
	}
	m.startLoops()
	return nil
}

// startLoops starts all that runs until Shutdown.
func (m *Manager) startLoops() {
	disk := &diskGuard{disk: m.opts.Disk, files: m.files, controllers: &m.controllers, log: m.log}
	memory := &memoryGuard{memory: m.opts.Memory, controllers: &m.controllers, failedAt: map[string]time.Time{}}
	trimCache := func(ctx context.Context) { m.trimCache(ctx, func() bool { return m.checkRoomToCreate() != nil }) }
	m.background.Go(func() { wait.Every(m.life, sweepInterval, m.sweep) })
	m.background.Go(func() { wait.Every(m.life, cacheTrimInterval, trimCache) })
	m.background.Go(func() { wait.Every(m.life, reclaimInterval, disk.reclaim) })
	m.background.Go(func() { disk.run(m.life) })
	m.background.Go(func() { memory.run(m.life) })
}

// adopt takes over the sandbox's guest, or reports the loss of its memory.
func (c *controller) adopt(ctx context.Context) (adopted bool, err error) {
	start, sb := time.Now(), c.current()
	if sb.Hidden {
		return false, nil
	}
	if c.isRetired(sb.Build) {
		return false, c.loseMemory(ctx, retiredReason(sb.Build))
	}
	mach, err := c.m.opts.Machines.Adopt(ctx, sb)
	if err != nil {
		return false, c.loseMemory(ctx, "the server was restarted and could not adopt it: "+c.explain(err))
	}
	next := sb
	if !sb.State.Live() {
		next = wakeup{cause: sandbox.CauseCrash}.awake(sb)
	}
	next.Host = mach.Placement()
	if next.State == sandbox.Running {
		// The last server did not store its requests, so one may have come just before it died.
		next.WorkUntil = start.Add(c.m.opts.TimeoutGrace)
	}
	guest := newGuest(mach, next.Boots)
	c.logFailure("find the last periodic snapshot", c.resumeSnapshotClock(ctx, guest, next))
	commit := events(sandbox.NewEvent(ctx, sandbox.EventAdopt, sb, next, sandbox.CauseCrash, start))
	if !sb.State.Live() {
		commit.Events = append(commit.Events, onResume(ctx, guest, sb, next, wakeup{cause: sandbox.CauseCrash})...)
	}
	if err := c.persist(ctx, "adopt", next, commit); err != nil {
		mach.Release()
		return false, err
	}
	guest.pauseHookRan = next.Hold != sandbox.HoldNone
	c.publishGuest(guest, next)
	return true, nil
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
		if ownedHere(m.fleet, snap.Owner) {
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
	m.files.Discard(ctx, leftovers)
	refs, err := m.store.References(ctx)
	if err != nil {
		return err
	}
	return m.opts.Machines.RemoveUnused(m.opts.Binaries, refs)
}
