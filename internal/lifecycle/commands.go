package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// drainTimeout is how long a user's pause, hibernation or rollback waits for requests in flight.
const drainTimeout = 20 * time.Second

// PauseOptions say what a pause keeps.
type PauseOptions struct{ FilesOnly bool }

// HibernateOptions say what a hibernation keeps.
type HibernateOptions struct{ FilesOnly bool }

// ResumeOptions say how a sandbox resumes.
type ResumeOptions struct {
	// AtLeast moves a deadline, if the sandbox has one, to no sooner than this from now.
	AtLeast time.Duration
	// FromDisk gives up the memory of a held sandbox.
	FromDisk bool
}

// command runs a user's transition on a sandbox that has not expired.
func (m *Manager) command(ctx context.Context, ref string, transition func(context.Context, *controller, sandbox.Sandbox) error) (sandbox.Sandbox, error) {
	return m.do(ctx, ref, turn{}, func(ctx context.Context, c *controller) error {
		sb := c.current()
		if sb.State == sandbox.Expired {
			return sb.Refusal()
		}
		return transition(ctx, c, sb)
	})
}

// awaitRequests refuses a transition rather than cut an upload or a download short.
func (c *controller) awaitRequests() error {
	if c.drain(drainTimeout) {
		return nil
	}
	return sandbox.Errorf(sandbox.Unavailable, "sandbox %s has been serving a request, such as a transfer, for over %s: try again when that ends", c.id, drainTimeout)
}

// Pause holds a sandbox. changed is false if it was held already.
func (m *Manager) Pause(ctx context.Context, ref string, opts PauseOptions) (sb sandbox.Sandbox, changed bool, err error) {
	sb, err = m.command(ctx, ref, func(ctx context.Context, c *controller, sb sandbox.Sandbox) error {
		changed = sb.Hold == sandbox.HoldNone
		if !changed {
			return nil
		}
		if err := c.awaitRequests(); err != nil {
			return err
		}
		s := sleep{cause: sandbox.CauseUser, hold: sandbox.HoldPause, filesOnly: opts.FilesOnly}
		if opts.FilesOnly {
			return c.hibernate(ctx, s)
		}
		return c.pause(ctx, s)
	})
	return sb, changed && err == nil, err
}

// Hibernate returns once the sandbox is durable and has nothing left on the host.
func (m *Manager) Hibernate(ctx context.Context, ref string, opts HibernateOptions) (sandbox.Sandbox, error) {
	return m.command(ctx, ref, func(ctx context.Context, c *controller, sb sandbox.Sandbox) error {
		if sb.State == sandbox.Hibernated && sb.WakeAt().IsZero() && (!opts.FilesOnly || sb.Saved.Memory == "") {
			return nil
		}
		if err := c.awaitRequests(); err != nil {
			return err
		}
		return c.hibernate(ctx, sleep{cause: sandbox.CauseUser, filesOnly: opts.FilesOnly})
	})
}

// Resume wakes a sandbox whatever holds it, and renews its budget of running time.
func (m *Manager) Resume(ctx context.Context, ref string, opts ResumeOptions) (sb sandbox.Sandbox, wasHeld bool, err error) {
	sb, err = m.command(ctx, ref, func(ctx context.Context, c *controller, sb sandbox.Sandbox) error {
		wasHeld = sb.Hold != sandbox.HoldNone
		if wasHeld && opts.FromDisk {
			if err := c.dropMemory(ctx); err != nil {
				return err
			}
		}
		return c.wakeAndAdjust(ctx, "", func(sb *sandbox.Sandbox) {
			now := time.Now()
			setRuntime(sb, sb.Policy.MaxRuntime, now)
			if end := now.Add(opts.AtLeast); opts.AtLeast > 0 && !sb.Timeout.EndAt.IsZero() && (wasHeld || end.After(sb.Timeout.EndAt)) {
				sb.Timeout.EndAt, sb.Timeout.Length = end, opts.AtLeast
			}
		})
	})
	return sb, wasHeld, err
}

func setRuntime(sb *sandbox.Sandbox, left time.Duration, now time.Time) {
	sb.RuntimeLeft = left
	if sb.State == sandbox.Running && left != units.Never {
		sb.RuntimeLeft += now.Sub(sb.StateSince)
	}
}

// wakeAndAdjust changes the record as the sandbox wakes, or at once if it is running.
func (c *controller) wakeAndAdjust(ctx context.Context, detail string, adjust func(*sandbox.Sandbox)) error {
	defer c.touch()
	if c.current().State != sandbox.Running {
		return c.wake(ctx, wakeup{cause: sandbox.CauseUser, detail: detail, adjust: adjust})
	}
	return c.update(ctx, detail, adjust)
}

// update stores a change of settings, with an event if there is a detail to give.
func (c *controller) update(ctx context.Context, detail string, adjust func(*sandbox.Sandbox)) error {
	start, sb := time.Now(), c.current()
	next := sb.Clone()
	adjust(&next)
	next.MarkUsed(start)
	commit := store.Commit{Labels: sb.Name != next.Name || !maps.Equal(sb.Labels, next.Labels)}
	if detail != "" {
		commit.Events = []sandbox.Event{withDetail(sandbox.NewEvent(ctx, sandbox.EventUpdate, sb, next, sandbox.CauseUser, start), detail)}
	}
	return c.commit(ctx, "update", next, commit)
}

func (c *controller) dropMemory(ctx context.Context) error {
	if sb := c.current(); !sb.State.Live() && sb.Saved.Memory == "" {
		return nil
	}
	return c.hibernate(ctx, sleep{cause: sandbox.CauseUser, filesOnly: true, detail: "to boot from disk"})
}

// Reboot ends a sandbox's processes and boots it from its files, under the newest engine.
func (m *Manager) Reboot(ctx context.Context, ref string) (sandbox.Sandbox, error) {
	return m.command(ctx, ref, func(ctx context.Context, c *controller, sb sandbox.Sandbox) error {
		if sb.Hold == sandbox.HoldRuntime {
			return sb.Refusal()
		}
		// A reboot is the cure for a guest that hangs, so it does not wait long for requests.
		c.drain(time.Second)
		if err := c.dropMemory(ctx); err != nil {
			return err
		}
		return c.wake(ctx, wakeup{cause: sandbox.CauseUser})
	})
}

// Recover brings back an expired sandbox, running. From then on its timeout pauses it.
func (m *Manager) Recover(ctx context.Context, ref string) (sandbox.Sandbox, error) {
	return m.do(ctx, ref, turn{}, func(ctx context.Context, c *controller) error {
		start, sb := time.Now(), c.current()
		if sb.State != sandbox.Expired {
			return sandbox.Errorf(sandbox.Conflict, "sandbox %s is %s, not expired: there is nothing to recover", sb.ID, sb.State)
		}
		next := sb
		next.Enter(sandbox.Hibernated, sandbox.CauseUser, start)
		next.Timeout.Action, next.Timeout.NoAutoResume, next.StartedAt = sandbox.PauseWhenIdle, false, start
		next.RuntimeLeft = next.Policy.MaxRuntime
		renewTimeout(&next, start)
		next.MarkUsed(start)
		if err := c.commit(ctx, "recover", next, events(sandbox.NewEvent(ctx, sandbox.EventRecover, sb, next, sandbox.CauseUser, start))); err != nil {
			return err
		}
		return c.wake(ctx, wakeup{cause: sandbox.CauseUser})
	})
}

// Extend adds to the budget of running time, and wakes a sandbox that had spent it.
func (m *Manager) Extend(ctx context.Context, ref string, by time.Duration) (sandbox.Sandbox, error) {
	if by < sandbox.MinClock {
		return sandbox.Sandbox{}, sandbox.Errorf(sandbox.Invalid, "extend by at least %s; to lift the limit, run `torpor update --max-runtime never`", sandbox.MinClock)
	}
	return m.command(ctx, ref, func(ctx context.Context, c *controller, sb sandbox.Sandbox) error {
		if sb.Policy.MaxRuntime == units.Never {
			return sandbox.Errorf(sandbox.Conflict, "sandbox %s has no max runtime, so there is nothing to extend", sb.ID)
		}
		detail := "runtime extended by " + units.FormatDuration(by)
		add := func(sb *sandbox.Sandbox) { sb.RuntimeLeft = max(sb.RuntimeLeft, sb.RuntimeLeft+by) }
		if sb.Hold == sandbox.HoldRuntime {
			return c.wakeAndAdjust(ctx, detail, add)
		}
		return c.update(ctx, detail, add)
	})
}

// KeepAwake wakes a sandbox and counts it as busy for a time. Zero ends an earlier keep-awake.
func (m *Manager) KeepAwake(ctx context.Context, ref string, length time.Duration) (sandbox.Sandbox, error) {
	if length < 0 {
		return sandbox.Sandbox{}, sandbox.Errorf(sandbox.Invalid, "keep-awake needs an end; for none, run `torpor update --auto-pause never --hibernate-after never`")
	}
	return m.command(ctx, ref, func(ctx context.Context, c *controller, sb sandbox.Sandbox) error {
		if length == 0 {
			return c.update(ctx, "keep-awake ended", func(sb *sandbox.Sandbox) { sb.KeepAwakeUntil = time.Time{} })
		}
		if err := sb.Refusal(); err != nil {
			return err
		}
		return c.wakeAndAdjust(ctx, "kept awake for "+units.FormatDuration(length), func(sb *sandbox.Sandbox) {
			sb.KeepAwakeUntil = time.Now().Add(length)
		})
	})
}

// Delete removes a sandbox and its files for good, without waking it. Its snapshots and events stay.
func (m *Manager) Delete(ctx context.Context, ref string) error {
	c, err := m.find(ctx, ref)
	if err != nil {
		return err
	}
	defer c.unref()
	// A start that holds the turn gives up a stall sooner while a delete waits.
	c.deletes.Add(1)
	defer c.deletes.Add(-1)
	_, err = m.do(ctx, c.id, turn{claim: ClaimMode{EvenEmpty: true}}, func(ctx context.Context, c *controller) error {
		return c.remove(ctx, sandbox.CauseUser)
	})
	return err
}

func (c *controller) remove(ctx context.Context, cause sandbox.Cause) error {
	c.drain(0)
	guest := c.liveGuest()
	if guest != nil {
		c.onPause(ctx, guest, "delete", cause)
	}
	start, sb := time.Now(), c.current()
	next, files := sb.WithoutGuest(sandbox.Deleted, cause), store.Files(sb.Saved, sb.Scratch)
	event := sandbox.NewEvent(ctx, sandbox.EventDelete, sb, next, cause, start)
	if err := c.persist(ctx, "delete", next, store.Commit{Events: []sandbox.Event{event}, Leftovers: files}); err != nil {
		if guest != nil {
			err = errors.Join(err, c.undoSleep(ctx, guest))
		}
		return err
	}
	// Published first, so that a client whose stream breaks already finds the sandbox gone.
	c.publish(next)
	c.endGuest(ctx, next)
	c.m.files.Discard(ctx, files)
	c.m.archive.Deleted(context.WithoutCancel(ctx), c.id)
	return nil
}

// ExportChanges ends a hidden sandbox's processes and shows export the overlay directory of what
// they changed. The directory's contents are the guest's, and so untrusted.
func (m *Manager) ExportChanges(ctx context.Context, ref string, export func(upperDir string) error) error {
	_, err := m.command(ctx, ref, func(ctx context.Context, c *controller, sb sandbox.Sandbox) error {
		c.drain(0)
		guest := c.liveGuest()
		if !sb.Hidden || guest == nil {
			return fmt.Errorf("sandbox %s is not a live build step", sb.ID)
		}
		err := guest.machine.Kill(ctx)
		if err == nil {
			err = export(guest.machine.ChangesDir())
		}
		next := sb.WithoutGuest(sandbox.Hibernated, sandbox.CauseUser)
		err = errors.Join(err, c.persist(ctx, "export", next, events(sandbox.NewEvent(ctx, sandbox.EventHibernate, sb, next, sandbox.CauseUser, time.Now()))))
		c.endGuest(ctx, next)
		return err
	})
	return err
}
