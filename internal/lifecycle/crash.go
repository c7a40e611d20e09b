package lifecycle

import (
	"cmp"
	"context"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// watchForCrash acts on damaged pages or a dead kernel when they happen, not at the next request.
func (o *owner) watchForCrash(guest *Guest) {
	damage := guest.machine.CheckPages()
	if damage == nil && !guest.machine.Wait() {
		return
	}
	if damage == nil {
		// The evidence is read now, since the turn may be long in coming.
		o.m.log.Warn("a sandbox's kernel ended", "sandbox", o.id, "error", guest.machine.Death())
	}
	err := o.do(o.m.life, func(ctx context.Context) error {
		if o.liveGuest() != guest {
			return nil // taking the turn noticed the crash
		}
		if damage != nil {
			return o.loseMemory(ctx, o.m.explain(o.id, damage))
		}
		return o.loseMemory(ctx, o.m.explain(o.id, guest.machine.Death()))
	})
	o.logFailure("handle a crash", err)
}

// noticeCrash brings the record into line with a guest that has died. Every turn starts with it.
func (o *owner) noticeCrash(ctx context.Context) error {
	o.mu.Lock()
	guest, placed := o.guest, o.record.Host.Instance != ""
	o.mu.Unlock()
	switch {
	case placed && guest == nil:
		return o.loseMemory(ctx, "the sandbox's kernel ended while its record could not be stored")
	case placed && guest.machine.Dying():
		return o.loseMemory(ctx, o.m.explain(o.id, guest.machine.Death()))
	}
	return nil
}

// loseMemory ends whatever is left of the guest, and tells the user why it will boot from its disk.
func (o *owner) loseMemory(ctx context.Context, reason string) error {
	start, sb := time.Now(), o.current()
	next := withoutGuest(sb, sandbox.Hibernated, sandbox.CauseCrash)
	if sb.State == sandbox.Expired {
		next = sb
	}
	next.Saved, next.MemoryLostAt = sandbox.Saved{Disk: sb.Saved.Disk}, start
	spent := memoryFile(cmp.Or(sb.Saved.Memory, sb.Host.Restoring))
	event := withDetail(newEvent(ctx, sandbox.EventMemoryLost, sb, next, sandbox.CauseCrash, start), reason)
	if err := o.persist(ctx, "crash", next, store.Commit{Events: []sandbox.Event{event}, Leftovers: spent}); err != nil {
		o.endGuest(ctx, sb) // still placed, so the next turn reports the loss
		return err
	}
	o.m.log.Warn("sandbox lost its memory", "sandbox", o.id, "reason", reason)
	o.endGuest(ctx, next)
	o.unbar()
	o.m.discardLater(ctx, spent)
	return nil
}

// withoutGuest returns the record of sb once it has left the host.
func withoutGuest(sb sandbox.Sandbox, state sandbox.State, cause sandbox.Cause) sandbox.Sandbox {
	sb.Enter(state, cause, time.Now())
	sb.Host = sandbox.Placement{}
	return sb
}

func (o *owner) unbar() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.barred = false
}

// logFailure reports the error of work that no caller waits for.
func (o *owner) logFailure(work string, err error) {
	if err != nil && o.m.life.Err() == nil && sandbox.KindOf(err) != sandbox.NotFound && o.m.Cluster.CheckLease() == nil && !isTransient(err) {
		o.m.log.Warn("cannot "+work, "sandbox", o.id, "error", err)
	}
}
