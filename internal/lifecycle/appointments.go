package lifecycle

import (
	"context"
	"time"

	"torpor/internal/sandbox"
)

// A guest paused for idleness is thawed briefly from time to time, so that its timers fire at most
// 5 s late, or a tenth of the time that it has slept.
const (
	minThawGap   = 4 * time.Second
	thawGapShare = 12

	thawWindow = 40 * time.Millisecond
	// thawQuiet is the most CPU time that a guest with nothing to do uses in one window.
	thawQuiet = 1500 * time.Microsecond
	// A thaw ends after this many quiet windows in a row, or wakes the sandbox after this many in all.
	quietWindows = 2
	maxWindows   = 10
)

func keepsAppointments(sb sandbox.Sandbox) bool {
	return sb.State == sandbox.Paused && sb.Hold == sandbox.HoldNone && sb.Cause == sandbox.CauseIdle
}

func nextThaw(pausedAt, thawedAt time.Time) time.Time {
	last := latest(pausedAt, thawedAt)
	return last.Add(max(minThawGap, last.Sub(pausedAt)/thawGapShare))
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
	cpu := mach.CPU()
	if err := mach.Thaw(); err != nil {
		return err
	}
	window := time.NewTicker(thawWindow)
	defer window.Stop()
	quiet := 0
	for count := 0; count < maxWindows && quiet < quietWindows; count++ {
		select {
		case <-work.Done():
			return mach.Freeze(ctx)
		case <-window.C:
		}
		before := cpu
		if cpu, quiet = mach.CPU(), quiet+1; cpu-before > thawQuiet {
			quiet = 0
		}
	}
	if sent, _ := mach.Link().Packets(); quiet < quietWindows || sent != packets {
		err := w.wake(ctx, wakeup{cause: sandbox.CauseRequest, detail: "a timer in the sandbox started work"})
		if err == nil {
			return nil
		}
		w.logFailure("wake for a timer", err)
	}
	w.cpu = cpu
	return mach.Freeze(ctx)
}
