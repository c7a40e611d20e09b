package lifecycle

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"torpor/internal/fault"
	"torpor/internal/sandbox"
	"torpor/internal/units"
)

const (
	// A guest is busy when it uses more than 1/busyShare of a CPU. An idle dev server uses about a tenth of that.
	busyShare = 40

	minSampleGap = 100 * time.Millisecond
	maxSampleGap = time.Second

	attendantLimit = 5 * time.Second
	minRetryGap    = 5 * time.Second
	maxRetryGap    = 10 * time.Minute
)

// watcher decides when one guest sleeps. It runs for as long as the guest does.
type watcher struct {
	*owner
	guest *Guest

	sampledAt time.Time
	cpu       time.Duration
	packets   uint64
	// quiet means that the last sample found no work.
	quiet    bool
	thawedAt time.Time
	// timerAt is when the paused guest's next timer is due, or zero if that is not known.
	timerAt time.Time
	// No pause is tried before starvedUntil, since a task was last seen waiting for the CPU.
	starvedUntil time.Time
	// After a failure nothing is tried again before retryAt.
	retryAt  time.Time
	retryGap time.Duration
}

func (o *owner) watch(guest *Guest) {
	w := &watcher{owner: o, guest: guest, sampledAt: time.Now(), cpu: guest.machine.CPU()}
	w.packets, _ = guest.machine.Link().Packets()
	for {
		packet, ended := w.wait()
		if ended {
			return
		}
		err := o.do(o.m.life, func(ctx context.Context) error {
			if o.liveGuest() != guest {
				return nil
			}
			return w.look(ctx, packet)
		})
		if err != nil && !errors.Is(err, errYielded) {
			o.logFailure("act on a sandbox's clock", err)
			w.retryGap = min(maxRetryGap, max(minRetryGap, 2*w.retryGap))
			w.retryAt = time.Now().Add(w.retryGap)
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
		if keepsAppointments(sb) && time.Now().After(w.retryAt) {
			go func() {
				if w.guest.machine.Link().WaitPacket(ctx) == nil {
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

// nextLook is the first moment at which look may have something to do.
func (w *watcher) nextLook(sb sandbox.Sandbox) time.Time {
	now := time.Now()
	actAt := sandbox.Earliest(now.Add(time.Hour), w.idleAt(sb.Policy.HibernateAfter), sb.RetentionAt(), w.snapshotDue(sb))
	if sb.State != sandbox.Running || sb.Timeout.Action != sandbox.PauseWhenIdle || sb.TimeoutAt().After(now) {
		actAt = sandbox.Earliest(actAt, sb.TimeoutAt())
	}
	if sb.State != sandbox.Running {
		if actAt = latest(actAt, w.retryAt); keepsAppointments(sb) {
			return sandbox.Earliest(actAt, nextThaw(sb.StateSince, w.thawedAt, w.timerAt))
		}
		return actAt
	}
	if left := sb.RuntimeLeftAt(now); left != units.Never {
		actAt = sandbox.Earliest(actAt, now.Add(left))
	}
	actAt = latest(sandbox.Earliest(actAt, w.idleAt(sb.Policy.AutoPause)), latest(w.retryAt, w.starvedUntil))
	return sandbox.Earliest(actAt, latest(w.sampledAt, sb.StateSince).Add(sampleGap(sb.Policy)))
}

func sampleGap(policy sandbox.Policy) time.Duration {
	gap := maxSampleGap
	for _, clock := range []time.Duration{policy.AutoPause, policy.HibernateAfter} {
		if clock != units.Never {
			gap = min(gap, clock/4)
		}
	}
	return max(gap, minSampleGap)
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func isDue(at time.Time) bool { return !at.IsZero() && !at.After(time.Now()) }

// idleAt returns when the sandbox will have been idle for a time, or the zero time for never.
func (o *owner) idleAt(idleFor time.Duration) time.Time {
	if idleFor == units.Never {
		return time.Time{}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return latest(o.lastBusy, o.record.LastUsedAt).Add(idleFor)
}

func (w *watcher) snapshotDue(sb sandbox.Sandbox) time.Time {
	if sb.Policy.SnapshotEvery == units.Never || !w.changedSinceSnapshot(w.guest) {
		return time.Time{}
	}
	return w.guest.snapshotAt.Add(sb.Policy.SnapshotEvery)
}

// look does the most pressing thing that is due.
func (w *watcher) look(ctx context.Context, packet bool) error {
	if w.current().State == sandbox.Running {
		w.sample(ctx)
	}
	sb := w.current()
	running, mayAct := sb.State == sandbox.Running, time.Now().After(w.retryAt)
	switch {
	case packet && keepsAppointments(sb):
		return w.wake(ctx, wakeup{cause: sandbox.CauseRequest, detail: "a packet arrived"})
	case !mayAct:
	case running && sb.RuntimeLeftAt(time.Now()) == 0:
		return w.pause(ctx, sleep{cause: sandbox.CauseTimeout, hold: sandbox.HoldRuntime, detail: "its max runtime is used up"})
	case isDue(sb.TimeoutAt()) && (sb.Timeout.Action != sandbox.PauseWhenIdle || !running || (w.quiet && w.claimSettled(ctx, 0))):
		return w.timeOut(ctx)
	case isDue(sb.RetentionAt()) && w.claimIdle(ctx, 0):
		return w.retain(ctx)
	case isDue(w.snapshotDue(sb)):
		w.guest.snapshotAt = time.Now()
		return w.snapshotPeriodically(ctx)
	case isDue(w.idleAt(sb.Policy.HibernateAfter)) && w.claimSettled(ctx, sb.Policy.HibernateAfter):
		return w.hibernate(ctx, sleep{cause: sandbox.CauseIdle, yield: true})
	case running && isDue(w.idleAt(sb.Policy.AutoPause)) && w.claimSettled(ctx, sb.Policy.AutoPause):
		return w.pause(ctx, sleep{cause: sandbox.CauseIdle})
	}
	if keepsAppointments(sb) && isDue(nextThaw(sb.StateSince, w.thawedAt, w.timerAt)) {
		return w.keepAppointments(ctx)
	}
	return nil
}

// sample marks a running sandbox busy if it has worked since the last sample.
func (w *watcher) sample(ctx context.Context) {
	now, sb, mach := time.Now(), w.current(), w.guest.machine
	worked := false
	// A share of a very short time would be noise.
	if elapsed := now.Sub(latest(w.sampledAt, sb.StateSince)); elapsed >= minSampleGap/2 {
		cpu := mach.CPU()
		packets, _ := mach.Link().Packets()
		worked = (cpu-w.cpu)*busyShare > elapsed || packets != w.packets
		w.sampledAt, w.cpu, w.packets = now, cpu, packets
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if worked || w.leases > 0 {
		w.markActive()
	} else if sb.KeepAwakeUntil.After(now) {
		w.lastBusy = now
	}
	w.quiet = now.Sub(w.lastBusy) >= sampleGap(sb.Policy)/2
}

// claimSettled is claimIdle, but for a guest whose job looks idle because it is getting no CPU. That
// does not reset the idle clock, or a timer that happened to fire just then would.
func (w *watcher) claimSettled(ctx context.Context, idleFor time.Duration) bool {
	// The claim comes first, since it may ask the guest something, which sets timers in it.
	if !w.claimIdle(ctx, idleFor) {
		return false
	}
	if w.current().State != sandbox.Running || w.settled(ctx) {
		return true
	}
	w.unbar()
	w.starvedUntil = time.Now().Add(minSampleGap)
	return false
}

// claimIdle bars requests if the sandbox has been idle for a time, and otherwise counts it as busy.
// A request either comes first and keeps the sandbox awake, or waits and wakes it.
func (o *owner) claimIdle(ctx context.Context, idleFor time.Duration) bool {
	o.mu.Lock()
	guest, running := o.guest, o.record.State == sandbox.Running
	attendants := slices.Collect(maps.Keys(o.attendants))
	o.mu.Unlock()
	asking, cancel := context.WithTimeout(ctx, attendantLimit)
	defer cancel()
	awaited := running && slices.ContainsFunc(attendants, func(a *attendant) bool { return a.busy(asking, guest.Agent) })
	_ = fault.Point("idle.claim")

	now := time.Now()
	o.mu.Lock()
	defer o.mu.Unlock()
	if awaited || o.requests > 0 || (running && (o.leases > 0 || o.record.KeepAwakeUntil.After(now))) {
		o.lastBusy = now
		return false
	}
	o.barred = now.Sub(o.lastBusy) >= idleFor
	return o.barred
}
