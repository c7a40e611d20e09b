package lifecycle

import (
	"cmp"
	"context"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// watchForCrash acts on damaged pages or a dead kernel when they happen, not at the next request.
func (c *controller) watchForCrash(guest *Guest) {
	damage := guest.machine.CheckPages()
	if damage == nil && !guest.machine.Wait() {
		return
	}
	if damage == nil {
		// The evidence is read now, since the turn may be long in coming.
		c.m.log.Warn("a sandbox's kernel ended", "sandbox", c.id, "error", guest.machine.Death())
	}
	err := c.do(c.m.life, turn{}, func(ctx context.Context) error {
		if c.liveGuest() != guest {
			return nil // Taking the turn noticed the crash.
		}
		if damage != nil {
			return c.loseMemory(ctx, c.explain(damage))
		}
		return c.loseMemory(ctx, c.explain(guest.machine.Death()))
	})
	c.logFailure("handle a crash", err)
}

// loseMemory ends whatever is left of the guest, and tells the user why it will boot from its disk.
func (c *controller) loseMemory(ctx context.Context, reason string) error {
	start, sb := time.Now(), c.current()
	next := sb.WithoutGuest(sandbox.Hibernated, sandbox.CauseCrash)
	if sb.State == sandbox.Expired {
		next = sb
	}
	next.Saved, next.MemoryLostAt = sandbox.Saved{Disk: sb.Saved.Disk}, start
	spent := memoryFile(cmp.Or(sb.Saved.Memory, sb.Host.Restoring))
	event := withDetail(sandbox.NewEvent(ctx, sandbox.EventMemoryLost, sb, next, sandbox.CauseCrash, start), reason)
	if err := c.persist(ctx, "crash", next, store.Commit{Events: []sandbox.Event{event}, Leftovers: spent}); err != nil {
		c.endGuest(ctx, sb) // still placed, so the next turn reports the loss
		return err
	}
	c.m.log.Warn("sandbox lost its memory", "sandbox", c.id, "reason", reason)
	c.endGuest(ctx, next)
	c.unbar()
	c.discardLater(ctx, spent)
	return nil
}
