package lifecycle

import (
	"context"
	"errors"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/host/gvisor"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// A guest that is paused for idleness is thawed briefly when a timer is due. For a job's timer that
// is at once. For a server's timers the thaws back off, so that those fire at most 5 s late, or a
// tenth of the time that the guest has slept.
const (
	minThawInterval  = 4 * time.Second
	thawBackoffShare = 12
	// thawLead makes a thaw begin before the job's timer, so that a loop of timers does not drift.
	thawLead = 100 * time.Millisecond

	thawWindow = 20 * time.Millisecond
	// thawQuiet is the most CPU time that a guest with nothing to do uses in one window.
	thawQuiet = 1500 * time.Microsecond
	// A thaw wakes the sandbox once it has used this much CPU time, or lasted this long. A count of busy windows
	// would depend on the host's load, which spreads a server's brief housekeeping over more of them.
	lastingWork = 300 * time.Millisecond
	maxThaw     = 5 * time.Second
	// maxTimerInterval covers for a change of the wall clock, which moves timers that are set by it.
	maxTimerInterval = 5 * time.Minute

	// maxTimerSearch is how long a guest is given to come to rest before its memory is saved.
	maxTimerSearch = 2 * time.Second

	// A sleep is not worth its cost when a job's timer is due within these times.
	minPause       = 500 * time.Millisecond
	minHibernation = 90 * time.Second
)

func pausedForIdleness(sb sandbox.Sandbox) bool {
	return sb.State == sandbox.Paused && sb.Hold == sandbox.HoldNone && sb.Cause == sandbox.CauseIdle
}

// nextThaw returns when a guest that is paused for idleness must next run.
func (w *watcher) nextThaw(sb sandbox.Sandbox) time.Time {
	last := sandbox.Latest(sb.StateSince, w.thawedAt)
	forServers := sandbox.Latest(w.timerAt, last.Add(max(minThawInterval, last.Sub(sb.StateSince)/thawBackoffShare)))
	if sb.Timer.At.IsZero() {
		return forServers
	}
	return sandbox.Earliest(forServers, sandbox.Latest(sb.Timer.At.Add(-thawLead), w.thawedAt.Add(thawLead)))
}

func timerDueWithin(sb sandbox.Sandbox, span time.Duration) bool {
	return !sb.Timer.At.IsZero() && time.Until(sb.Timer.At) < span
}

// tooBriefToHibernate reports whether a job's timer would end a hibernation almost at once.
func tooBriefToHibernate(sb sandbox.Sandbox) bool {
	span := max(2*sandbox.MinWakeLead, min(minHibernation, sb.Policy.HibernateAfter))
	return (sb.State == sandbox.Running || pausedForIdleness(sb)) && timerDueWithin(sb, span)
}

// readActivity asks a guest that is not frozen what it is doing, and notes the timer of its jobs in
// the published record. The next commit stores that.
func (c *controller) readActivity(ctx context.Context, guest *Guest) (gvisor.Activity, error) {
	activity, err := guest.machine.Activity(ctx)
	if err != nil {
		return activity, err
	}
	var timer sandbox.JobTimer
	if job := activity.Job; job != nil {
		timer = sandbox.JobTimer{At: time.Now().Add(max(job.In, 0)), PID: job.PID, Process: job.Name()}
	}
	c.noteTimer(timer)
	return activity, nil
}

func (c *controller) noteTimer(timer sandbox.JobTimer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A job that has run may have written files, however little CPU it took.
	if isDue(c.record.Timer.At) {
		c.lastActive = time.Now()
	}
	c.record.Timer = timer
}

// atRest reports whether no task of a running guest wants the CPU, which on a crowded host its use
// of CPU does not tell. It notes when the guest's next timers are due.
func (w *watcher) atRest(ctx context.Context) bool {
	w.timerAt = time.Time{}
	activity, err := w.readActivity(ctx, w.guest)
	if errors.Is(err, gvisor.ErrNoAnswer) || ctx.Err() != nil {
		return false
	} else if err != nil {
		w.logFailure("ask what a guest is doing", err)
		return true
	}
	// Counted from the answer, since a thaw that comes too early costs the timer a whole gap.
	w.timerAt = time.Now().Add(min(activity.NextTimer, maxTimerInterval))
	return activity.Runnable == 0 && activity.NextTimer > 0 && !activity.Changing
}

// thawForTimers lets due timers fire. The sandbox stays paused, and its idle clock runs on, unless
// they start lasting work or use the network.
func (w *watcher) thawForTimers(ctx context.Context) error {
	mach := w.guest.machine
	defer func() { w.thawedAt = time.Now() }()
	// The disk guard watches only running sandboxes, so a job must wake its sandbox to run on a short disk.
	if w.m.opts.Disk.Short() {
		if timerDueWithin(w.current(), minPause) {
			return w.wake(ctx, wakeup{cause: sandbox.CauseTimer, detail: "for " + w.current().Timer.Owner()})
		}
		return nil
	}
	if sb := w.current(); sb.SavedInPause && timerDueWithin(sb, minPause) {
		// A job is about to take a step, which the memory in the archive would take again.
		w.spendCopyOfPause(ctx, sb)
		sb.SpendSavedPause()
		w.commitYielding(ctx, "update", unstored{record: sb})
	}
	work, stop := w.yielding(ctx)
	defer stop()
	packets := mach.Packets()
	if err := mach.Thaw(); err != nil {
		return err
	}
	quiet := false
	for first, start := mach.CPU(), time.Now(); !quiet && mach.CPU()-first < lastingWork && time.Since(start) < maxThaw; {
		// The guest is left alone until its job's timer, since each question costs it CPU.
		if sb := w.current(); timerDueWithin(sb, minPause) {
			wait.For(work, time.Until(sb.Timer.At))
		}
		before := mach.CPU()
		if !wait.For(work, thawWindow) {
			w.timerAt = time.Time{}
			return mach.Freeze(ctx)
		}
		quiet = mach.CPU()-before <= thawQuiet && w.atRest(work) && !timerDueWithin(w.current(), minPause)
	}
	var refusal error
	if sent := mach.Packets(); !quiet || sent != packets {
		// After a refusal, as by a quota, the error makes the watcher rest, so that the work cannot go on in thaws.
		refusal = w.wake(ctx, wakeup{cause: sandbox.CauseTimer, detail: "a timer in the sandbox started work", yield: true})
		if refusal == nil {
			return nil
		}
		w.timerAt = time.Time{}
	}
	w.cpu = mach.CPU()
	return errors.Join(refusal, mach.Freeze(ctx))
}

// findTimer notes the timer of the guest's jobs just before its memory is saved. A guest that does
// not come to rest may be between two waits, so it counts as having a timer due now.
func (c *controller) findTimer(ctx context.Context, guest *Guest) error {
	if err := guest.machine.Thaw(); err != nil {
		return err
	}
	for start := time.Now(); ; {
		activity, err := c.readActivity(ctx, guest)
		if err == nil && (!activity.Changing || isDue(c.current().Timer.At)) {
			return nil
		}
		if time.Since(start) > maxTimerSearch || guest.machine.Dying() {
			c.noteTimer(sandbox.JobTimer{At: time.Now()})
			return nil
		}
		if !wait.For(ctx, thawWindow) {
			return context.Cause(ctx)
		}
	}
}

// wakeForTimer restores a hibernated sandbox. After a failure the next attempt is put off, by
// longer the later the timer is.
func (c *controller) wakeForTimer(ctx context.Context) error {
	err := c.wake(ctx, wakeup{cause: sandbox.CauseTimer, detail: "for " + c.current().Timer.Owner()})
	if err == nil || c.m.fleet.IsTransient(err) {
		return err
	}
	sb := c.current()
	sb.Timer.NotBefore = time.Now().Add(min(maxRetryInterval, max(minRetryInterval, time.Since(sb.Timer.At)/4)))
	return errors.Join(err, c.commit(ctx, "update", sb, store.Commit{}))
}
