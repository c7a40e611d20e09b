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

// drainLimit is how long a user's pause, hibernation or rollback waits for requests in flight.
const drainLimit = 20 * time.Second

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
func (m *Manager) command(ctx context.Context, ref string, transition func(context.Context, *owner, sandbox.Sandbox) error) (sandbox.Sandbox, error) {
	return m.do(ctx, ref, func(ctx context.Context, o *owner) error {
		sb := o.current()
		if sb.State == sandbox.Expired {
			return sb.Refusal()
		}
		return transition(ctx, o, sb)
	})
}

// awaitRequests refuses a transition rather than cut an upload or a download short.
func (o *owner) awaitRequests() error {
	if o.drain(drainLimit) {
		return nil
	}
	return sandbox.Errorf(sandbox.Unavailable, "sandbox %s has been serving a request, such as a transfer, for over %s: try again when that ends", o.id, drainLimit)
}

// Pause holds a sandbox. changed is false if it was held already.
func (m *Manager) Pause(ctx context.Context, ref string, opts PauseOptions) (sb sandbox.Sandbox, changed bool, err error) {
	sb, err = m.command(ctx, ref, func(ctx context.Context, o *owner, sb sandbox.Sandbox) error {
		if changed = sb.Hold == sandbox.HoldNone; !changed {
			return nil
		}
		if err := o.awaitRequests(); err != nil {
			return err
		}
		s := sleep{cause: sandbox.CauseUser, hold: sandbox.HoldPause, filesOnly: opts.FilesOnly}
		if opts.FilesOnly {
			return o.hibernate(ctx, s)
		}
		return o.pause(ctx, s)
	})
	return sb, changed && err == nil, err
}

// Hibernate returns once the sandbox is durable and has nothing left on the host.
func (m *Manager) Hibernate(ctx context.Context, ref string, opts HibernateOptions) (sandbox.Sandbox, error) {
	return m.command(ctx, ref, func(ctx context.Context, o *owner, sb sandbox.Sandbox) error {
		if sb.State == sandbox.Hibernated && sb.WakeAt().IsZero() && (!opts.FilesOnly || sb.Saved.Memory == "") {
			return nil
		}
		if err := o.awaitRequests(); err != nil {
			return err
		}
		return o.hibernate(ctx, sleep{cause: sandbox.CauseUser, filesOnly: opts.FilesOnly})
	})
}

// Resume wakes a sandbox whatever holds it, and renews its budget of running time.
func (m *Manager) Resume(ctx context.Context, ref string, opts ResumeOptions) (sb sandbox.Sandbox, wasHeld bool, err error) {
	sb, err = m.command(ctx, ref, func(ctx context.Context, o *owner, sb sandbox.Sandbox) error {
		wasHeld = sb.Hold != sandbox.HoldNone
		if wasHeld && opts.FromDisk {
			if err := o.dropMemory(ctx); err != nil {
				return err
			}
		}
		return o.wakeAndAdjust(ctx, "", func(sb *sandbox.Sandbox) {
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
	if sb.RuntimeLeft = left; sb.State == sandbox.Running && left != units.Never {
		sb.RuntimeLeft += now.Sub(sb.StateSince)
	}
}

// wakeAndAdjust changes the record as the sandbox wakes, or at once if it is running.
func (o *owner) wakeAndAdjust(ctx context.Context, detail string, adjust func(*sandbox.Sandbox)) error {
	defer o.touch()
	if o.current().State != sandbox.Running {
		return o.wake(ctx, wakeup{cause: sandbox.CauseUser, detail: detail, adjust: adjust})
	}
	return o.update(ctx, detail, adjust)
}

// update stores a change of settings, with an event if there is a detail to give.
func (o *owner) update(ctx context.Context, detail string, adjust func(*sandbox.Sandbox)) error {
	start, sb := time.Now(), o.current()
	next := sb.Clone()
	adjust(&next)
	next.MarkUsed(start)
	commit := store.Commit{Labels: !maps.Equal(sb.Labels, next.Labels)}
	if detail != "" {
		commit.Events = []sandbox.Event{withDetail(newEvent(ctx, sandbox.EventUpdate, sb, next, sandbox.CauseUser, start), detail)}
	}
	return o.commit(ctx, "update", next, commit)
}

func (o *owner) dropMemory(ctx context.Context) error {
	if sb := o.current(); !sb.State.Live() && sb.Saved.Memory == "" {
		return nil
	}
	return o.hibernate(ctx, sleep{cause: sandbox.CauseUser, filesOnly: true, detail: "to boot from disk"})
}

// Reboot ends a sandbox's processes and boots it from its files, under the newest engine.
func (m *Manager) Reboot(ctx context.Context, ref string) (sandbox.Sandbox, error) {
	return m.command(ctx, ref, func(ctx context.Context, o *owner, sb sandbox.Sandbox) error {
		if sb.Hold == sandbox.HoldRuntime {
			return sb.Refusal()
		}
		// A reboot is the cure for a guest that hangs, so it does not wait long for requests.
		o.drain(time.Second)
		if err := o.dropMemory(ctx); err != nil {
			return err
		}
		return o.wake(ctx, wakeup{cause: sandbox.CauseUser})
	})
}

// Recover brings back an expired sandbox, running. From then on its timeout pauses it.
func (m *Manager) Recover(ctx context.Context, ref string) (sandbox.Sandbox, error) {
	return m.do(ctx, ref, func(ctx context.Context, o *owner) error {
		start, sb := time.Now(), o.current()
		if sb.State != sandbox.Expired {
			return sandbox.Errorf(sandbox.Conflict, "sandbox %s is %s, not expired: there is nothing to recover", sb.ID, sb.State)
		}
		next := sb
		next.Enter(sandbox.Hibernated, sandbox.CauseUser, start)
		next.Timeout.Action, next.Timeout.NoAutoResume, next.StartedAt = sandbox.PauseWhenIdle, false, start
		next.RuntimeLeft = next.Policy.MaxRuntime
		renewTimeout(&next, start)
		next.MarkUsed(start)
		if err := o.commit(ctx, "recover", next, events(newEvent(ctx, sandbox.EventRecover, sb, next, sandbox.CauseUser, start))); err != nil {
			return err
		}
		return o.wake(ctx, wakeup{cause: sandbox.CauseUser})
	})
}

// Extend adds to the budget of running time, and wakes a sandbox that had spent it.
func (m *Manager) Extend(ctx context.Context, ref string, by time.Duration) (sandbox.Sandbox, error) {
	if by < sandbox.MinClock {
		return sandbox.Sandbox{}, sandbox.Errorf(sandbox.Invalid, "extend by at least %s; to lift the limit, run `torpor update --max-runtime never`", sandbox.MinClock)
	}
	return m.command(ctx, ref, func(ctx context.Context, o *owner, sb sandbox.Sandbox) error {
		if sb.Policy.MaxRuntime == units.Never {
			return sandbox.Errorf(sandbox.Conflict, "sandbox %s has no max runtime, so there is nothing to extend", sb.ID)
		}
		detail := "runtime extended by " + units.FormatDuration(by)
		add := func(sb *sandbox.Sandbox) { sb.RuntimeLeft = max(sb.RuntimeLeft, sb.RuntimeLeft+by) }
		if sb.Hold == sandbox.HoldRuntime {
			return o.wakeAndAdjust(ctx, detail, add)
		}
		return o.update(ctx, detail, add)
	})
}

// KeepAwake wakes a sandbox and counts it as busy for a time. Zero ends an earlier lease.
func (m *Manager) KeepAwake(ctx context.Context, ref string, length time.Duration) (sandbox.Sandbox, error) {
	if length < 0 {
		return sandbox.Sandbox{}, sandbox.Errorf(sandbox.Invalid, "keep-awake needs an end; for none, run `torpor update --auto-pause never --hibernate-after never`")
	}
	return m.command(ctx, ref, func(ctx context.Context, o *owner, sb sandbox.Sandbox) error {
		if length == 0 {
			return o.update(ctx, "keep-awake ended", func(sb *sandbox.Sandbox) { sb.KeepAwakeUntil = time.Time{} })
		}
		if err := sb.Refusal(); err != nil {
			return err
		}
		return o.wakeAndAdjust(ctx, "kept awake for "+units.FormatDuration(length), func(sb *sandbox.Sandbox) {
			sb.KeepAwakeUntil = time.Now().Add(length)
		})
	})
}

// Delete removes a sandbox and its files for good, without waking it. Its snapshots and events stay.
func (m *Manager) Delete(ctx context.Context, ref string) error {
	ctx = context.WithValue(ctx, claimKey{}, claimMode{evenEmpty: true})
	o, err := m.own(ctx, ref)
	if err != nil {
		return err
	}
	defer o.release()
	defer o.beginDelete()()
	_, err = m.do(ctx, o.id, func(ctx context.Context, o *owner) error { return o.remove(ctx, sandbox.CauseUser) })
	return err
}

func (o *owner) remove(ctx context.Context, cause sandbox.Cause) error {
	o.drain(0)
	guest := o.liveGuest()
	if guest != nil {
		o.onPause(ctx, guest, "delete", cause)
	}
	start, sb := time.Now(), o.current()
	next, files := withoutGuest(sb, sandbox.Deleted, cause), store.Files(sb.Saved, sb.Scratch)
	event := newEvent(ctx, sandbox.EventDelete, sb, next, cause, start)
	if err := o.persist(ctx, "delete", next, store.Commit{Events: []sandbox.Event{event}, Leftovers: files}); err != nil {
		if guest != nil {
			err = errors.Join(err, o.carryOn(ctx, guest))
		}
		return err
	}
	// Published first, so that a client whose stream breaks already finds the sandbox gone.
	o.publish(next)
	o.endGuest(ctx, next)
	o.m.discard(ctx, files)
	o.m.afterDelete(ctx, o.id)
	return nil
}

// ExportChanges ends a hidden sandbox's processes and shows export the overlay directory of what
// they changed. The directory's contents are the guest's, and so untrusted.
func (m *Manager) ExportChanges(ctx context.Context, ref string, export func(upperDir string) error) error {
	_, err := m.command(ctx, ref, func(ctx context.Context, o *owner, sb sandbox.Sandbox) error {
		o.drain(0)
		guest := o.liveGuest()
		if !sb.Hidden || guest == nil {
			return fmt.Errorf("sandbox %s is not a live build step", sb.ID)
		}
		err := guest.machine.Kill(ctx)
		if err == nil {
			err = export(guest.machine.Root().Upper())
		}
		next := withoutGuest(sb, sandbox.Hibernated, sandbox.CauseUser)
		err = errors.Join(err, o.persist(ctx, "export", next, events(newEvent(ctx, sandbox.EventHibernate, sb, next, sandbox.CauseUser, time.Now()))))
		o.endGuest(ctx, next)
		return err
	})
	return err
}
