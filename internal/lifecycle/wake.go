package lifecycle

import (
	"context"
	"errors"
	"time"

	"torpor/internal/host/capacity"
	"torpor/internal/host/machine"
	"torpor/internal/sandbox"
)

// renewedTimeout is the least that a sandbox gets when it wakes after its timeout.
const renewedTimeout = 300 * time.Second

// wakeup says why and how a sandbox wakes.
type wakeup struct {
	cause  sandbox.Cause
	detail string
	// resumeCause is what --on-resume is told, if not cause.
	resumeCause string
	// answerFirst lets the caller of a thaw go on while the event is written.
	answerFirst bool
	// yield does that only if a request arrives meanwhile.
	yield bool
	// adjust changes the record that is stored with the wake.
	adjust func(*sandbox.Sandbox)
}

// awake returns the record of sb once it runs.
func (w wakeup) awake(sb sandbox.Sandbox) sandbox.Sandbox {
	now := time.Now()
	sb.Enter(sandbox.Running, w.cause, now)
	if sb.Hold != sandbox.HoldNone {
		sb.Hold, sb.StartedAt = sandbox.HoldNone, now
		renewTimeout(&sb, now)
	}
	sb.Interrupted = false
	if w.adjust != nil {
		w.adjust(&sb)
	}
	sb.MarkUsed(now)
	return sb
}

func renewTimeout(sb *sandbox.Sandbox, now time.Time) {
	if !sb.Timeout.EndAt.IsZero() {
		sb.Timeout.EndAt = now.Add(max(sb.Timeout.Length, renewedTimeout))
	}
}

// wake brings the sandbox to running, from whichever state it sleeps in.
func (c *controller) wake(ctx context.Context, w wakeup) error {
	sb := c.current()
	switch sb.State {
	case sandbox.Running:
		return nil
	case sandbox.Expired:
		return sb.Refusal()
	case sandbox.Hibernated:
		if err := c.m.fleet.PlaceWake(ctx, sb); err != nil {
			return err
		}
		releaseSlot, err := c.reserveSlot(ctx, sb)
		if err != nil {
			return err
		}
		defer releaseSlot()
	}
	if err := c.checkRoomToWake(sb); err != nil {
		return err
	}
	releaseQuota, err := c.m.opts.Quota.Admit(ctx, sb)
	if err != nil {
		return err
	}
	if sb.State == sandbox.Paused {
		c.spendCopyOfPause(ctx, sb)
		return c.thaw(ctx, w, releaseQuota)
	}
	defer releaseQuota()
	start := time.Now()
	failure := c.restoreOrBoot(ctx, w, start)
	if failure == nil {
		return nil
	}
	err = c.fail(ctx, sandbox.EventWake, w.cause, start, failure)
	if errors.Is(failure, machine.ErrStalled) {
		c.stall = stall{at: time.Now(), err: err}
	}
	return err
}

// checkRoomToWake refuses a sandbox that was paused for filling the disk. It lets the others wake, so
// that their users can delete files, until the disk is too full for any guest to run.
func (c *controller) checkRoomToWake(sb sandbox.Sandbox) error {
	if !c.m.opts.Disk.Short() {
		return nil
	}
	room := c.m.opts.Disk.Room()
	err := room.Check(capacity.ForResumingWriters)
	switch {
	case err == nil || room.Lacks(capacity.ForRunning) > 0:
		return err
	case pausedForSpace(sb):
		return sandbox.Errorf(sandbox.NoSpace, "sandbox %s is paused, and will go on by itself, because %v. "+
			"To end its processes and delete files in it, run `torpor reboot %[1]s`", c.id, err)
	}
	return nil
}

// thaw wakes a paused sandbox. It calls releaseQuota once the wake is stored, or has failed.
func (c *controller) thaw(ctx context.Context, w wakeup, releaseQuota func()) error {
	start, sb, guest := time.Now(), c.current(), c.liveGuest()
	if err := guest.machine.Thaw(); err != nil {
		releaseQuota()
		return c.fail(ctx, sandbox.EventWake, w.cause, start, err)
	}
	next := w.awake(sb)
	commit := events(withDetail(sandbox.NewEvent(ctx, sandbox.EventWake, sb, next, w.cause, start), w.detail))
	if (w.answerFirst || w.yield) && (!guest.pauseHookRan || sb.Hooks.OnResume == "") {
		// A crash before this is stored costs nothing: the record still says paused, and the next request wakes it.
		guest.pauseHookRan = false
		change := unstored{record: next, events: commit.Events, settled: releaseQuota}
		if w.yield {
			c.commitYielding(ctx, "thaw", change)
			return nil
		}
		c.storeLater(ctx, "thaw", change)
		c.publish(next)
		return nil
	}
	defer releaseQuota()
	if guest.pauseHookRan {
		commit.Events = append(commit.Events, onResume(ctx, guest, sb, next, w)...)
	}
	if err := c.commit(ctx, "thaw", next, commit); err != nil {
		return errors.Join(err, guest.machine.Freeze(ctx))
	}
	return nil
}

// stall is a wake that was given up for making no progress.
type stall struct {
	at  time.Time
	err error
}

// stalledSince returns the error of a wake that stalled while a request waited for the turn. Such
// requests share that error, or each would hold the turn for as long again.
func (c *controller) stalledSince(arrived time.Time) error {
	if c.stall.at.After(arrived) && c.current().State == sandbox.Hibernated {
		return c.stall.err
	}
	return nil
}
