package lifecycle

import (
	"context"
	"time"

	"torpor/internal/host/statefiles"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Rollback returns a sandbox to a snapshot, under the same id, tokens and settings, and leaves it
// running unless it is held. What it replaces becomes the snapshot kept, which is zero if a lost
// worker had the only copy.
func (m *Manager) Rollback(ctx context.Context, ref, snapshotRef string) (sb sandbox.Sandbox, kept sandbox.Snapshot, err error) {
	sb, err = m.command(ctx, ref, func(ctx context.Context, c *controller, sb sandbox.Sandbox) error {
		start := time.Now()
		target, err := m.GetSnapshot(sandbox.WithActor(ctx, sandbox.Actor{Team: sb.Team}), snapshotRef)
		if err != nil {
			return err
		}
		if err := m.fleet.CheckFit(ctx, sb); err != nil {
			return err
		}
		release, err := c.admitRollback(ctx, target)
		if err != nil {
			return err
		}
		defer release()
		if err := c.awaitRequests(); err != nil {
			return err
		}
		if kept, err = c.replaceState(ctx, target, start); err != nil {
			return c.fail(ctx, sandbox.EventRollback, sandbox.CauseUser, start, err)
		}
		if c.current().Refusal() != nil {
			return nil
		}
		if err := c.wake(ctx, wakeup{cause: sandbox.CauseUser, resumeCause: "rollback"}); err != nil {
			return sandbox.Errorf(sandbox.KindOf(err), "sandbox %s was rolled back, with its earlier state kept as %s, but is not awake: %v", c.id, kept.ID, err)
		}
		return nil
	})
	return sb, kept, err
}

// replaceState hibernates the sandbox, and then swaps its files for the target's in one commit.
func (c *controller) replaceState(ctx context.Context, target sandbox.Snapshot, start time.Time) (kept sandbox.Snapshot, err error) {
	copied := sandbox.Saved{Disk: statefiles.NewDiskName()}
	if target.Saved.Memory != "" {
		copied.Memory, copied.MemoryBytes, copied.Copied = statefiles.NewMemoryName(), target.Saved.MemoryBytes, true
	}
	defer func() {
		if err != nil {
			c.m.files.Discard(ctx, store.Files(copied))
		}
	}()
	if err = c.m.files.RecordPending(ctx, store.Files(copied)); err == nil {
		err = c.m.copySource(ctx, sourceOf(target, ""), copied)
	}
	if err == nil && c.liveGuest() != nil {
		err = c.hibernate(ctx, sleep{cause: sandbox.CauseUser, detail: "to roll back"})
	}
	if err == nil && !c.current().Archive.NeverCopied() {
		err = c.ensureLocal(ctx)
	}
	if err != nil {
		return kept, err
	}

	sb := c.current()
	next := sb
	next.Image, next.Resources, next.Build, next.Saved, next.Scratch = target.Image, target.Resources, target.Build, copied, ""
	next.Boots, next.Revision, next.AsleepSince = sb.Boots+1, sb.Revision+1, target.CreatedAt
	next.Archive.Evicted, next.Timer = false, sandbox.JobTimer{}
	scratch := store.Files(sandbox.Saved{}, sb.Scratch)
	commit, detail := store.Commit{Leftovers: scratch, Labels: next.Resources != sb.Resources}, "to "+target.ID
	if !sb.Archive.NeverCopied() {
		kept = c.newSnapshot(sb, sb.Saved, sandbox.ReasonRollback)
		commit.Snapshot, detail = &kept, detail+"; the earlier state is kept as "+kept.ID
	}
	commit.Events = []sandbox.Event{withDetail(sandbox.NewEvent(ctx, sandbox.EventRollback, sb, next, sandbox.CauseUser, start), detail)}
	if err := c.commit(ctx, "rollback", next, commit); err != nil {
		return sandbox.Snapshot{}, err
	}
	c.m.files.Discard(ctx, scratch)
	return kept, nil
}
