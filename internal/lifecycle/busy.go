package lifecycle

import (
	"context"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/sandbox"
)

const (
	// A guest is busy when it uses more than 1/busyShare of a CPU. An idle dev server uses about a tenth of that.
	busyShare     = 40
	waiterTimeout = 5 * time.Second
)

// sample marks a running sandbox busy if it has worked since the last sample.
func (w *watcher) sample() {
	now, sb, mach := time.Now(), w.current(), w.guest.machine
	worked := false
	// A share of a very short time would be noise.
	if elapsed := now.Sub(sandbox.Latest(w.sampledAt, sb.StateSince)); elapsed >= minSampleInterval/2 {
		cpu := mach.CPU()
		packets := mach.Packets()
		worked = (cpu-w.cpu)*busyShare > elapsed || packets != w.packets
		w.sampledAt, w.cpu, w.packets = now, cpu, packets
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if worked || w.pins > 0 {
		w.markActive()
	} else if sb.KeepAwakeUntil.After(now) {
		w.lastBusy = now
	}
	w.quiet = now.Sub(w.lastBusy) >= sampleInterval(sb.Policy)/2
}

// barIfAtRest is barIfIdle, but also refuses a guest whose job only looks idle because it is getting
// no CPU. That refusal leaves the idle clock alone, or any timer that fired just then would reset it.
func (w *watcher) barIfAtRest(ctx context.Context, idleFor time.Duration) bool {
	// barIfIdle comes first, since the waiters may ask the guest something, which sets timers in it.
	if !w.barIfIdle(ctx, idleFor) {
		return false
	}
	if w.current().State != sandbox.Running || w.atRest(ctx) {
		return true
	}
	w.unbar()
	return false
}

// barForTimeout is barIfAtRest for a running sandbox whose timeout has passed. Work and jobs'
// timers put the timeout off until the cutoff. After that, only a client that waits does.
func (w *watcher) barForTimeout(ctx context.Context, sb sandbox.Sandbox) bool {
	if isDue(sb.CutoffAt()) {
		return w.barIfIdle(ctx, 0)
	}
	return w.barIfAtRest(ctx, 0) && w.current().Timer.At.IsZero()
}

// barIfIdle bars requests if the sandbox has been idle for a time, and otherwise counts it as busy.
// A request either comes first and keeps the sandbox awake, or waits and wakes it.
func (c *controller) barIfIdle(ctx context.Context, idleFor time.Duration) bool {
	c.mu.Lock()
	guest, running := c.guest, c.record.State == sandbox.Running
	c.mu.Unlock()
	asking, cancel := context.WithTimeout(ctx, waiterTimeout)
	defer cancel()
	awaited := running && c.m.controllers.busyFunc(c.id)(asking, guest.Agent)
	_ = fault.Point("idle.claim")

	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if awaited || (running && c.pins > 0) {
		c.lastRequest = now
	}
	if awaited || c.requests > 0 || (running && (c.pins > 0 || c.record.KeepAwakeUntil.After(now))) {
		c.lastBusy = now
		return false
	}
	c.barred = now.Sub(c.lastBusy) >= idleFor
	return c.barred
}

// markActive needs mu.
func (c *controller) markActive() {
	c.lastBusy = time.Now()
	c.lastActive = c.lastBusy
}

// markRequest needs mu.
func (c *controller) markRequest() {
	c.markActive()
	c.lastRequest = c.lastBusy
}

func (c *controller) touch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.record.State == sandbox.Running {
		c.markRequest()
	}
}
