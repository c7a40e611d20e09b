package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"torpor/internal/host/cgroup"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Disown ends the guests of the sandboxes that were taken from this worker while it was away. Their
// files are dealt with later.
func (m *Manager) Disown(strays []store.Stray) error {
	for _, stray := range strays {
		if stray.Newer == nil {
			continue
		}
		if err := m.spareVolumes(*stray.Newer); err != nil {
			return err
		}
		for _, group := range []string{stray.Newer.Host.Cgroup, m.disown(*stray.Newer)} {
			if group == "" {
				continue
			}
			if err := cgroup.Doom(group); err != nil {
				return err
			}
		}
	}
	if len(strays) > 0 {
		select {
		case m.strays <- strays:
		default: // They are read again at the next renewal.
		}
	}
	return nil
}

// spareVolumes does nothing once the lost sandbox's guest has been told to end.
func (m *Manager) spareVolumes(lost sandbox.Sandbox) error {
	o := m.hold(lost.ID)
	defer o.release()
	o.mu.Lock()
	holdsFiles := o.guest != nil && o.lostFence < lost.Owner.Fence
	o.mu.Unlock()
	if !holdsFiles || len(lost.Mounts) == 0 {
		return nil
	}
	return m.Volumes.KeepNewer(m.life, lost.Mounts)
}

// disown forbids a start under the record's fence, and returns the cgroup of one that has begun.
func (m *Manager) disown(lost sandbox.Sandbox) (group string) {
	o := m.hold(lost.ID)
	defer o.release()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lostFence = max(o.lostFence, lost.Owner.Fence)
	if o.launchFence == lost.Owner.Fence {
		return o.launchGroup
	}
	return ""
}

// mayLaunch is the last check before a guest runs, since its record was stored some time ago.
func (o *owner) mayLaunch(ctx context.Context, fence int64, group string) error {
	if o.m.Cluster == nil {
		return nil
	}
	o.m.Cluster.AwaitLease(ctx)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.launchFence, o.launchGroup = fence, group; o.lostFence >= fence {
		return sandbox.ErrMoved
	}
	return nil
}

// clearStrays keeps or removes the files that Disown has heard of, until Shutdown.
func (m *Manager) clearStrays() {
	for {
		select {
		case <-m.life.Done():
			return
		case <-m.strays:
		}
		// Those that were sent may have been cleared since.
		strays, err := m.store.Strays(m.life)
		for _, stray := range strays {
			err = errors.Join(err, m.clearStray(m.life, stray))
		}
		if err != nil && m.life.Err() == nil {
			m.log.Warn("cannot clear the files of sandboxes that have moved", "error", err)
		}
	}
}

func (m *Manager) clearStray(ctx context.Context, stray store.Stray) error {
	commit := store.Commit{ForgetStray: stray.ID, Leftovers: stray.Files}
	if stray.Newer != nil {
		o := m.hold(stray.Newer.ID)
		defer o.release()
		select {
		case o.turn <- struct{}{}:
			defer o.passTurn()
		case <-ctx.Done():
			return ctx.Err()
		}
		if sb := o.stored(); sb.Owner == stray.Newer.Owner && o.liveGuest() != nil {
			o.endGuest(ctx, sb)
		}
		if err := m.keepNewer(ctx, *stray.Newer, &commit); err != nil {
			return err
		}
	}
	if err := m.apply(ctx, "stray", commit); err != nil {
		return err
	}
	m.discard(ctx, commit.Leftovers)
	return nil
}

// keepNewer adds to commit a snapshot of the files that this worker has, unless their sandbox was deleted.
func (m *Manager) keepNewer(ctx context.Context, lost sandbox.Sandbox, commit *store.Commit) error {
	start := time.Now()
	sb, exists, err := m.store.Sandbox(ctx, "", lost.ID)
	if err != nil {
		return err
	}
	commit.Leftovers = store.Files(sandbox.Saved{Memory: lost.Host.Restoring}, lost.Scratch)
	if _, err := os.Stat(m.host.Disks.Path(lost.Saved.Disk)); err != nil || !exists || lost.Hidden {
		commit.Leftovers = append(commit.Leftovers, store.Files(lost.Saved)...)
		return nil //nolint:nilerr // With no disk there is nothing to keep.
	}
	snap := m.newSnapshot(lost, lost.Saved, sandbox.ReasonRecovered)
	commit.Snapshot = &snap
	commit.Events = []sandbox.Event{withDetail(newEvent(ctx, sandbox.EventSnapshot, sb, sb, sandbox.CauseCrash, start),
		fmt.Sprintf("%s (%s): the newer files that worker %s had when it was lost", snap.ID, snap.Reason, lost.Owner.Name))}
	m.log.Info("keeping the newer files of a sandbox that has moved", "sandbox", lost.ID, "snapshot", snap.ID)
	return nil
}
