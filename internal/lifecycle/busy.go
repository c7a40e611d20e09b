package lifecycle

import (
	"context"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/sandbox"
)

const (
	// A guest is busy when it uses more than 1/busyShare of a CPU. An idle dev server uses about a tenth of that.
	busyShare      = 40
	attendantLimit = 5 * time.Second
)

// sample marks a running sandbox busy if it has worked since the last sample.
func (w *watcher) sample() {
	now, sb, mach := time.Now(), w.current(), w.guest.machine
	worked := false
	// A share of a very short time would be noise.
	if elapsed := now.Sub(sandbox.Latest(w.sampledAt, sb.StateSince)); elapsed >= minSampleGap/2 {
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
	return false
}

// claimForTimeout is claimSettled for a running sandbox whose timeout has passed. Work and jobs'
// timers put the timeout off until the cutoff. After that, only a client that waits does.
func (w *watcher) claimForTimeout(ctx context.Context, sb sandbox.Sandbox) bool {
	if isDue(sb.CutoffAt()) {
		return w.claimIdle(ctx, 0)
	}
	return w.claimSettled(ctx, 0) && !timerDueWithin(w.current(), time.Until(sb.CutoffAt()))
}

// claimIdle bars requests if the sandbox has been idle for a time, and otherwise counts it as busy.
// A request either comes first and keeps the sandbox awake, or waits and wakes it.
func (o *owner) claimIdle(ctx context.Context, idleFor time.Duration) bool {
	o.mu.Lock()
	guest, running := o.guest, o.record.State == sandbox.Running
	o.mu.Unlock()
	asking, cancel := context.WithTimeout(ctx, attendantLimit)
	defer cancel()
	awaited := running && o.m.awaited(o.id)(asking, guest.Agent)
	_ = fault.Point("idle.claim")

	now := time.Now()
	o.mu.Lock()
	defer o.mu.Unlock()
	if awaited || (running && o.leases > 0) {
		o.lastRequest = now
	}
	if awaited || o.requests > 0 || (running && (o.leases > 0 || o.record.KeepAwakeUntil.After(now))) {
		o.lastBusy = now
		return false
	}
	o.barred = now.Sub(o.lastBusy) >= idleFor
	return o.barred
}
