package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// moveDrain is how long new requests are held back for those in flight, at each attempt to move.
const moveDrain = 5 * time.Second

// Mover is the manager as a cluster sees it: the steps of a move that need a sandbox's turn. The
// cluster decides when to take them.
type Mover struct{ m *Manager }

// Mover returns the manager's side of moves.
func (m *Manager) Mover() Mover { return Mover{m} }

// Counts returns how many sandboxes are starting, and how many are starting or live.
func (v Mover) Counts() (starting, guests int) { return v.m.controllers.count() }

// ActOnClocks claims a sandbox that no host looks after, and does what is due, in the background.
func (v Mover) ActOnClocks(ctx context.Context, id string, mode ClaimMode) {
	v.m.actOnClocks(ctx, id, mode)
}

var errServing = errors.New("a request is in flight")

// HibernateToMove takes a sandbox off the host. While patient, it lets one that serves a request run
// on. Otherwise it gives up the memory of one that cannot be saved.
func (v Mover) HibernateToMove(ctx context.Context, id string, patient bool) error {
	_, err := v.m.do(ctx, id, turn{atShutdown: true}, func(ctx context.Context, c *controller) error {
		if c.liveGuest() == nil {
			return nil
		}
		if !c.drain(moveDrain) && patient {
			return errServing
		}
		sb := c.current()
		running := sb.State == sandbox.Running || pausedForSpace(sb)
		err := c.hibernate(ctx, sleep{cause: sandbox.CauseShutdown, detail: "to move", adjust: func(sb *sandbox.Sandbox) { sb.Interrupted = running }})
		if err != nil && !patient && sandbox.KindOf(err) != sandbox.Unavailable {
			return c.loseMemory(ctx, "its worker stopped and could not save it: "+err.Error())
		}
		return err
	})
	return err
}

// launchFence keeps a guest from starting under a record that another host has since taken.
type launchFence struct {
	// cgroup and fence are those of the sandbox's last start on this host.
	cgroup string
	fence  int64
	// Starts under revoked, or a lower fence, are refused, because another host has claimed the sandbox since.
	revoked int64
}

// mayLaunch is the last check before a guest runs, since its record was stored some time ago.
func (c *controller) mayLaunch(ctx context.Context, fence int64, cgroup string) error {
	c.m.fleet.AwaitLease(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.launch.fence, c.launch.cgroup = fence, cgroup
	if c.launch.revoked > 0 && c.launch.revoked >= fence {
		return sandbox.ErrMoved
	}
	return nil
}

// Revoke forbids a start under a record that another host has taken. It returns the cgroup of a start
// that has begun, which the caller must kill along with the record's own.
func (v Mover) Revoke(lost sandbox.Sandbox) (cgroup string) {
	c := v.m.controllers.ref(lost.ID)
	defer c.unref()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.launch.revoked = max(c.launch.revoked, lost.Owner.Fence)
	if c.launch.fence == lost.Owner.Fence {
		return c.launch.cgroup
	}
	return ""
}

// Clear deals with the files that a sandbox or snapshot left here when it moved. Those that are newer
// than what the new owner got become a snapshot.
func (v Mover) Clear(ctx context.Context, moved store.MovedFiles) error {
	commit := store.Commit{ForgetMoved: moved.ID, Leftovers: moved.Files}
	finish := func(ctx context.Context) error {
		err := apply(ctx, v.m.store, "stray", commit)
		if err == nil {
			v.m.files.Discard(ctx, commit.Leftovers)
		}
		return err
	}
	if moved.Newer == nil {
		return finish(ctx)
	}
	c := v.m.controllers.ref(moved.Newer.ID)
	defer c.unref()
	// This keeps the caller's context, so that a stopping server need not wait for a slow store.
	return c.do(ctx, turn{unchecked: true}, func(context.Context) error {
		if sb, _, guest := c.published(); sb.Owner == moved.Newer.Owner && guest != nil {
			c.endGuest(ctx, sb)
		}
		if err := c.keepNewer(ctx, *moved.Newer, &commit); err != nil {
			return err
		}
		return finish(ctx)
	})
}

// keepNewer adds to commit a snapshot of the files that this host has, unless their sandbox was deleted.
func (c *controller) keepNewer(ctx context.Context, lost sandbox.Sandbox, commit *store.Commit) error {
	start := time.Now()
	sb, exists, err := c.m.store.Sandbox(ctx, "", lost.ID)
	if err != nil {
		return err
	}
	commit.Leftovers = store.Files(sandbox.Saved{Memory: lost.Host.Restoring}, lost.Scratch)
	if _, err := os.Stat(c.m.files.Path(lost.Saved.Disk)); err != nil || !exists || lost.Hidden {
		commit.Leftovers = append(commit.Leftovers, store.Files(lost.Saved)...)
		return nil //nolint:nilerr // With no disk there is nothing to keep.
	}
	snap := c.newSnapshot(lost, lost.Saved, sandbox.ReasonRecovered)
	commit.Snapshot = &snap
	commit.Events = []sandbox.Event{withDetail(sandbox.NewEvent(ctx, sandbox.EventSnapshot, sb, sb, sandbox.CauseCrash, start),
		fmt.Sprintf("%s (%s): the newer files that worker %s had when it was lost", snap.ID, snap.Reason, lost.Owner.Name))}
	c.m.log.Info("keeping the newer files of a sandbox that has moved", "sandbox", lost.ID, "snapshot", snap.ID)
	return nil
}
