package lifecycle

import (
	"context"
	"errors"
	"time"

	"torpor/internal/gvisor"
	"torpor/internal/sandbox"
	"torpor/internal/wait"
)

// A guest paused for idleness is thawed briefly when it has a timer due. Thaws back off, so that a
// timer fires at most 5 s late, or a tenth of the time that the guest has slept.
const (
	minThawGap   = 4 * time.Second
	thawGapShare = 12

	thawWindow = 20 * time.Millisecond
	// thawQuiet is the most CPU time that a guest with nothing to do uses in one window.
	thawQuiet = 1500 * time.Microsecond
	// A thaw wakes the sandbox after this many windows that were not quiet, or if tasks wait for the
	// CPU for this long.
	busyWindows = 15
	maxThaw     = 5 * time.Second
	// maxTimerGap covers for a change of the wall clock, which moves timers that are set by it.
	maxTimerGap = 5 * time.Minute
)

func keepsAppointments(sb sandbox.Sandbox) bool {
	return sb.State == sandbox.Paused && sb.Hold == sandbox.HoldNone && sb.Cause == sandbox.CauseIdle
}

func nextThaw(pausedAt, thawedAt, timerAt time.Time) time.Time {
	last := latest(pausedAt, thawedAt)
	return latest(timerAt, last.Add(max(minThawGap, last.Sub(pausedAt)/thawGapShare)))
}

// settled reports whether no task of a running guest wants the CPU, which on a crowded host its use
// of CPU does not tell. It notes when the guest's next timer is due.
func (w *watcher) settled(ctx context.Context) bool {
	w.timerAt = time.Time{}
	activity, err := w.guest.machine.Activity(ctx)
	if errors.Is(err, gvisor.ErrNoAnswer) || ctx.Err() != nil {
		return false
	} else if err != nil {
		w.logFailure("ask what a guest is doing", err)
		return true
	}
	// Counted from the answer, since a thaw that comes too early costs the timer a whole gap.
	w.timerAt = time.Now().Add(min(activity.NextTimer, maxTimerGap))
	return activity.Runnable == 0 && activity.NextTimer > 0
}

// keepAppointments lets due timers fire. The sandbox stays paused, and its idle clock runs on,
// unless they start lasting work or use the network.
func (w *watcher) keepAppointments(ctx context.Context) error {
	mach := w.guest.machine
	defer func() { w.thawedAt = time.Now() }()
	if w.m.space.short.Load() {
		return nil
	}
	work, stop := w.yielding(ctx)
	defer stop()
	packets, _ := mach.Link().Packets()
	if err := mach.Thaw(); err != nil {
		return err
	}
	quiet := false
	for busy, start := 0, time.Now(); !quiet && busy < busyWindows && time.Since(start) < maxThaw; {
		before := mach.CPU()
		if !wait.For(work, thawWindow) {
			w.timerAt = time.Time{}
			return mach.Freeze(ctx)
		}
		if mach.CPU()-before > thawQuiet {
			busy++
		} else {
			quiet = w.settled(work)
		}
	}
	if sent, _ := mach.Link().Packets(); !quiet || sent != packets {
		err := w.wake(ctx, wakeup{cause: sandbox.CauseRequest, detail: "a timer in the sandbox started work"})
		if err == nil {
			return nil
		}
		w.timerAt = time.Time{}
		w.logFailure("wake for a timer", err)
	}
	w.cpu = mach.CPU()
	return mach.Freeze(ctx)
}
