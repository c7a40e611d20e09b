package lifecycle

import (
	"context"
	"errors"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
)

const (
	minSampleInterval = 100 * time.Millisecond
	maxSampleInterval = time.Second

	minRetryInterval = 5 * time.Second
	maxRetryInterval = 10 * time.Minute
)

// watcher decides when one guest sleeps. It runs for as long as the guest does.
type watcher struct {
	*controller
	guest *Guest

	sampledAt time.Time
	cpu       time.Duration
	packets   uint64
	// quiet means that the last sample found no work.
	quiet    bool
	thawedAt time.Time
	// timerAt is when the paused guest's next timer is due, or zero if that is not known.
	timerAt time.Time
	// Each act rests on its own after a failure, so that one that cannot be done holds up no other.
	rests [acts]struct {
		until   time.Time
		backoff wait.Backoff
	}
}

// act is something that a watcher does when its time comes.
type act int

const (
	wakeForPacket act = iota
	endRuntime
	endTimeout
	retain
	takeSnapshot
	hibernateIdle
	pauseIdle
	thawIdle
	acts
)

// errNotIdle puts off an act for a moment.
var errNotIdle = errors.New("the sandbox is not idle after all")

func (c *controller) watch(guest *Guest) {
	w := &watcher{controller: c, guest: guest, sampledAt: time.Now(), cpu: guest.machine.CPU()}
	w.packets = guest.machine.Packets()
	for a := range acts {
		w.rests[a].backoff = wait.Backoff{Min: minRetryInterval, Max: maxRetryInterval}
	}
	for {
		packet, ended := w.wait()
		if ended {
			return
		}
		err := c.do(c.m.life, turn{}, func(ctx context.Context) error {
			if c.liveGuest() != guest {
				return nil
			}
			w.look(ctx, packet)
			return nil
		})
		if err != nil {
			c.logFailure("look at a sandbox's clocks", err)
			wait.For(c.m.life, maxSampleInterval)
		}
	}
}

// wait returns when something may be due, or a packet has come for a guest paused for idleness.
func (w *watcher) wait() (packet, ended bool) {
	for {
		w.mu.Lock()
		changed := w.changed
		w.mu.Unlock()
		sb := w.current()
		ctx, cancel := context.WithCancel(w.m.life)
		arrived := make(chan struct{})
		if pausedForIdleness(sb) {
			restLeft := time.Until(w.rests[wakeForPacket].until)
			go func() {
				if wait.For(ctx, restLeft) && w.guest.machine.WaitPacket(ctx) == nil {
					close(arrived)
				}
			}()
		}
		timer := time.NewTimer(time.Until(w.nextLook(sb)))
		due := true
		select {
		case <-changed:
			due = false
		case <-timer.C:
		case <-arrived:
			packet = true
		case <-w.guest.done:
			ended = true
		case <-ctx.Done():
			ended = true
		}
		timer.Stop()
		cancel()
		if due {
			return packet, ended
		}
	}
}

// dueAt returns when an act is next due, or the zero time if it is not to be done.
func (w *watcher) dueAt(a act, sb sandbox.Sandbox) (at time.Time) {
	now, running := time.Now(), sb.State == sandbox.Running
	switch {
	case a == endRuntime && running && sb.RuntimeLeftAt(now) != units.Never:
		at = sb.StateSince.Add(sb.RuntimeLeft)
	case a == endTimeout:
		at = sb.TimeoutAt()
		// A timeout that waits for idleness is looked at with each sample, until its cutoff.
		if !at.IsZero() && running && sb.Timeout.Action == sandbox.PauseWhenIdle && !w.quiet {
			at = sb.CutoffAt()
		}
	case a == retain:
		at = sb.RetentionAt()
	case a == takeSnapshot && sb.Policy.SnapshotEvery != units.Never && w.changedSinceSnapshot(w.guest):
		at = w.guest.snapshotAt.Add(sb.Policy.SnapshotEvery)
	case a == hibernateIdle && !w.pausesFirst(sb):
		at = w.idleAt(sb.Policy.HibernateAfter)
		if !at.IsZero() && tooBriefToHibernate(sb) {
			at = w.afterTimer(sb, at)
		}
	case a == pauseIdle && running:
		at = w.idleAt(sb.Policy.AutoPause)
		if !at.IsZero() && timerDueWithin(sb, minPause) {
			at = w.afterTimer(sb, at)
		}
	case a == thawIdle && pausedForIdleness(sb):
		at = w.nextThaw(sb)
	}
	if at.IsZero() {
		return at
	}
	return sandbox.Latest(at, w.rests[a].until)
}

// afterTimer puts off a sleep that was due at a time, because a job's timer is about to fire.
func (w *watcher) afterTimer(sb sandbox.Sandbox, at time.Time) time.Time {
	if sb.State != sandbox.Running {
		return time.Time{} // The thaw for that timer finds the next one.
	}
	return sandbox.Latest(at, sb.Timer.At.Add(sampleInterval(sb.Policy)/4))
}

// pausesFirst keeps the order of the two sleeps when both are overdue, unless pausing fails.
func (w *watcher) pausesFirst(sb sandbox.Sandbox) bool {
	pause := sb.Policy.AutoPause
	return sb.State == sandbox.Running && pause != units.Never && pause < sb.Policy.HibernateAfter && !w.rests[pauseIdle].backoff.Failing()
}

// nextLook is the first moment at which look may have something to do.
func (w *watcher) nextLook(sb sandbox.Sandbox) time.Time {
	first := time.Now().Add(time.Hour)
	if sb.State == sandbox.Running {
		first = sandbox.Latest(w.sampledAt, sb.StateSince).Add(sampleInterval(sb.Policy))
	}
	for a := range acts {
		first = sandbox.Earliest(first, w.dueAt(a, sb))
	}
	return first
}

func sampleInterval(policy sandbox.Policy) time.Duration {
	interval := maxSampleInterval
	for _, clock := range []time.Duration{policy.AutoPause, policy.HibernateAfter} {
		if clock != units.Never {
			interval = min(interval, clock/4)
		}
	}
	return max(interval, minSampleInterval)
}

func isDue(at time.Time) bool { return !at.IsZero() && !at.After(time.Now()) }

// idleAt returns when the sandbox will have been idle for a time, or the zero time for never.
func (c *controller) idleAt(idleFor time.Duration) time.Time {
	if idleFor == units.Never {
		return time.Time{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return sandbox.Latest(c.lastBusy, c.record.LastUsedAt).Add(idleFor)
}

// look does the most pressing thing that is due.
func (w *watcher) look(ctx context.Context, packet bool) {
	if w.current().State == sandbox.Running {
		w.sample()
	}
	sb := w.current()
	for a := range acts {
		if !isDue(w.dueAt(a, sb)) && (a != wakeForPacket || !packet || !pausedForIdleness(sb)) {
			continue
		}
		switch err, resting := w.perform(ctx, a, sb), &w.rests[a]; {
		case err == nil:
			resting.backoff.Reset()
		case errors.Is(err, errNotIdle), errors.Is(err, errYielded):
			resting.until = time.Now().Add(minSampleInterval)
		default:
			w.logFailure("act on a sandbox's clock", err)
			resting.until = time.Now().Add(resting.backoff.Next())
		}
		return
	}
}

func (w *watcher) perform(ctx context.Context, a act, sb sandbox.Sandbox) error {
	switch a {
	case wakeForPacket:
		return w.wake(ctx, wakeup{cause: sandbox.CauseRequest, detail: "a packet arrived", yield: true})
	case endRuntime:
		w.drain(timeoutDrain)
		return w.pause(ctx, sleep{cause: sandbox.CauseTimeout, hold: sandbox.HoldRuntime, detail: "its max runtime is used up"})
	case endTimeout:
		if sb.Timeout.Action == sandbox.PauseWhenIdle && sb.State == sandbox.Running && !w.barForTimeout(ctx, sb) {
			w.quiet = false
			return errNotIdle
		}
		return w.timeOut(ctx)
	case retain:
		if w.barIfIdle(ctx, 0) {
			return w.retain(ctx)
		}
	case takeSnapshot:
		start := time.Now()
		err := w.snapshotPeriodically(ctx)
		if err == nil {
			w.guest.snapshotAt = start
		}
		return err
	case hibernateIdle:
		if w.barIfAtRest(ctx, sb.Policy.HibernateAfter) && !tooBriefToHibernate(w.current()) {
			return w.hibernate(ctx, sleep{cause: sandbox.CauseIdle, yield: true})
		}
	case pauseIdle:
		if w.barIfAtRest(ctx, sb.Policy.AutoPause) && !timerDueWithin(w.current(), minPause) {
			return w.pause(ctx, sleep{cause: sandbox.CauseIdle, yield: true})
		}
	default:
		return w.thawForTimers(ctx)
	}
	return errNotIdle
}
