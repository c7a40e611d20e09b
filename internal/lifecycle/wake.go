package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/guest/agentclient"
	"torpor/internal/host/machine"
	"torpor/internal/host/memimage"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// renewedTimeout is the least that a sandbox gets when it wakes after its timeout.
	renewedTimeout = 300 * time.Second
	startLimit     = 5 * time.Minute
	// Memory of up to this size is checked whole before the restore, and more while it loads.
	checkedFirst = 256 * units.MiB
	loadDelay    = 100 * time.Millisecond
	maxLoadDelay = 5 * time.Second
)

// wakeup says why and how a sandbox wakes.
type wakeup struct {
	cause  sandbox.Cause
	detail string
	// resumeCause is what --on-resume is told, if not cause.
	resumeCause string
	// answerFirst lets the caller of a thaw go on while the event is written.
	answerFirst bool
	// adjust changes the record that is stored with the wake.
	adjust func(*sandbox.Sandbox)
}

// awake returns the record of sb once it runs.
func (w wakeup) awake(sb sandbox.Sandbox) sandbox.Sandbox {
	now := time.Now()
	sb.Enter(sandbox.Running, w.cause, now)
	if sb.Hold != sandbox.HoldNone {
		sb.Hold, sb.StartedAt = sandbox.HoldNone, now
		renewTimeout(&sb, now)
	}
	sb.Interrupted = false
	if w.adjust != nil {
		w.adjust(&sb)
	}
	sb.MarkUsed(now)
	return sb
}

func renewTimeout(sb *sandbox.Sandbox, now time.Time) {
	if !sb.Timeout.EndAt.IsZero() {
		sb.Timeout.EndAt = now.Add(max(sb.Timeout.Length, renewedTimeout))
	}
}

// wake brings the sandbox to running, from whichever state it sleeps in.
func (o *owner) wake(ctx context.Context, w wakeup) error {
	sb := o.current()
	if sb.State == sandbox.Running {
		return nil
	}
	if sb.State == sandbox.Expired {
		return sb.Refusal()
	}
	if sb.State == sandbox.Hibernated {
		if err := o.m.placeSleeper(ctx, sb); err != nil {
			return err
		}
		leave, err := o.takeSeat(ctx, sb)
		if err != nil {
			return err
		}
		defer leave()
	}
	if err := o.checkRoomToWake(); err != nil {
		return err
	}
	settled, err := o.m.admit(ctx, sb)
	if err != nil {
		return err
	}
	if sb.State == sandbox.Paused {
		return o.thaw(ctx, w, settled)
	}
	defer settled()
	start := time.Now()
	if err := o.revive(ctx, w, start); err != nil {
		return o.failWake(ctx, w.cause, start, err)
	}
	return nil
}

func (m *Manager) admit(ctx context.Context, sb sandbox.Sandbox) (settled func(), err error) {
	if m.Admit == nil {
		return func() {}, nil
	}
	return m.Admit(ctx, sb)
}

// thaw wakes a paused sandbox.
func (o *owner) thaw(ctx context.Context, w wakeup, settled func()) error {
	start, sb, guest := time.Now(), o.current(), o.liveGuest()
	if err := guest.machine.Thaw(); err != nil {
		settled()
		return o.fail(ctx, sandbox.EventWake, w.cause, start, err)
	}
	next := w.awake(sb)
	commit := events(withDetail(newEvent(ctx, sandbox.EventWake, sb, next, w.cause, start), w.detail))
	if w.answerFirst && (!guest.warned || sb.Hooks.OnResume == "") {
		// A crash before this is stored costs nothing: the next server finds a pause that a request ends.
		guest.warned = false
		stored := o.m.expectWake()
		o.publish(next)
		o.afterTurn = func() {
			defer stored()
			defer settled()
			if err := o.persist(ctx, "thaw", next, commit); err != nil {
				o.logFailure("store a wake", err)
				o.storeLater(ctx, commit.Events...)
			}
		}
		return nil
	}
	defer settled()
	if guest.warned {
		commit.Events = append(commit.Events, o.onResume(ctx, guest, sb, next, w)...)
	}
	if err := o.commit(ctx, "thaw", next, commit); err != nil {
		return errors.Join(err, guest.machine.Freeze(ctx))
	}
	return nil
}

// revive wakes a hibernated sandbox: from its memory image if it has a good one, else from its disk.
func (o *owner) revive(ctx context.Context, w wakeup, start time.Time) error {
	if err := o.ensureLocal(ctx); err != nil {
		return err
	}
	if err := o.ensureScratch(ctx); err != nil {
		return err
	}
	sb := o.current()
	if err := o.m.beforeRun(ctx, sb); err != nil {
		return err
	}
	if sb.Saved.Memory != "" && o.m.isRetired(sb.Build.Engine) {
		if err := o.loseMemory(ctx, fmt.Sprintf("its engine, %s, was retired", sb.Build.Engine)); err != nil {
			return err
		}
	}
	err := o.startGuest(ctx, w, start)
	if damage, ok := errors.AsType[*damagedMemory](err); ok {
		if err := o.loseMemory(ctx, o.m.explain(o.id, damage.error)); err != nil {
			return err
		}
		return o.startGuest(ctx, w, start)
	}
	return err
}

func (m *Manager) isRetired(engine string) bool {
	return slices.Contains(m.opts.RetiredEngines, engine)
}

// ensureScratch gives an empty /scratch to a sandbox that comes from a snapshot or an archive.
func (o *owner) ensureScratch(ctx context.Context) error {
	sb := o.current()
	if sb.Scratch != "" {
		return nil
	}
	sb.Scratch = newDiskName()
	files := store.Files(sandbox.Saved{}, sb.Scratch)
	err := o.m.expect(ctx, files)
	if err == nil {
		err = o.m.host.Disks.Create(ctx, sb.Scratch, sb.Resources.DiskBytes)
	}
	if err == nil {
		err = o.commit(ctx, "scratch", sb, store.Commit{})
	}
	if err != nil {
		o.m.discard(ctx, files)
	}
	return err
}

func (o *owner) startGuest(ctx context.Context, w wakeup, start time.Time) error {
	sb := o.current()
	starting := sb
	starting.Revision++
	starting.Saved = sandbox.Saved{Disk: sb.Saved.Disk}
	restoring := sb.Saved.Memory != ""
	if !restoring {
		starting.Boots++
		starting.Build = o.m.opts.Build
	}
	// The image is valid only with the disk as it is, so it is durably spent before the guest runs.
	spent := false
	mach, err := o.m.launch(ctx, starting, sb.Saved, func(mach *machine.Machine) error {
		if restoring {
			starting.Host = mach.Placement()
			starting.Host.Restoring = sb.Saved.Memory
		}
		err := o.commit(ctx, "spend", starting, store.Commit{Leftovers: memoryFile(sb.Saved.Memory)})
		if spent = err == nil; !spent {
			return err
		}
		return o.mayLaunch(ctx, sb.Owner.Fence, mach.Placement().Cgroup)
	})
	switch {
	case err == nil:
	case !spent || !restoring:
		return err
	case errors.Is(err, machine.ErrGuestRan):
		return &damagedMemory{sandbox.Errorf(sandbox.Internal, "its restore failed after it had begun to run: %w", err)}
	default:
		const advice = "%w; its memory is kept, and `torpor reboot %s` would start it from its files instead"
		err = sandbox.Errorf(sandbox.KindOf(err), advice, err, o.id)
		return errors.Join(err, o.commit(ctx, "unspend", sb, store.Commit{}))
	}

	guest := newGuest(mach, starting.Boots)
	next := w.awake(starting)
	next.Host = mach.Placement()
	event := withDetail(newEvent(ctx, sandbox.EventWake, sb, next, w.cause, start), w.detail)
	var hooks []sandbox.Event
	unguard := o.m.guardStarting(mach)
	if restoring {
		hooks = o.onResume(ctx, guest, sb, next, w)
	} else {
		event.Detail, hooks = "booted from disk", o.onBoot(ctx, guest, next, w.cause)
	}
	unguard()
	commit := events(append([]sandbox.Event{event}, hooks...)...)
	if err := o.persist(ctx, "wake", next, commit); err != nil {
		if !restoring || errors.Is(err, sandbox.ErrMoved) {
			return errors.Join(err, mach.Destroy(ctx))
		}
		// The stored record already says where the guest is, so its memory need not be given up.
		o.logFailure("store a wake", err)
		o.storeLater(ctx, commit.Events...)
	}
	o.install(guest, next)
	o.m.discardLater(ctx, memoryFile(sb.Saved.Memory))
	return nil
}

// damagedMemory is a failure to start that a boot from disk gets round.
type damagedMemory struct{ error }

// launch starts a guest for sb, from the memory that from names if it names any. beforeRun is the
// last step before the guest can run. After an error, nothing of the guest remains.
func (m *Manager) launch(ctx context.Context, sb sandbox.Sandbox, from sandbox.Saved, beforeRun func(*machine.Machine) error) (*machine.Machine, error) {
	leave, err := occupy(ctx, m.starts)
	if err != nil {
		return nil, err
	}
	defer leave()
	release, err := m.claimMemory(ctx, from.MemoryBytes)
	if err != nil {
		return nil, err
	}
	defer release()
	var image *memimage.Image
	if from.Memory != "" {
		if image, err = memimage.Open(ctx, m.host.Data.Memory(from.Memory)); err != nil {
			return nil, asDamagedMemory(err)
		}
	}
	m.Cluster.AwaitLease(ctx) // No process can be started among frozen guests.
	mach, err := m.host.Prepare(ctx, sb, m.takeBlank(ctx, sb, image))
	if err != nil {
		return nil, err
	}
	if image != nil && image.PagesBytes() <= checkedFirst {
		err = asDamagedMemory(image.CheckPages())
	}
	if err == nil {
		err = beforeRun(mach)
	}
	if err == nil {
		limited, cancel := context.WithTimeout(ctx, startLimit)
		defer cancel()
		config := configOf(sb)
		config.Restored, config.Forked = image != nil, image != nil && from.Copied
		err = mach.Start(limited, image, config, func() bool { return m.isAwaited(sb.ID) })
	}
	if err != nil {
		return nil, errors.Join(err, mach.Destroy(ctx))
	}
	_ = fault.Point("start.configured")
	if image != nil {
		go m.loadRest(mach)
	}
	return mach, nil
}

// whileHeld is the beforeRun of a guest that has no record yet.
func (m *Manager) whileHeld(*machine.Machine) error { return m.Cluster.CheckLease() }

// loadRest has a restored guest load its untouched pages, once that no longer competes with its
// first command or with other guests' starts.
func (m *Manager) loadRest(mach *machine.Machine) {
	for waited := time.Duration(0); waited == 0 || (len(m.starts) > 0 && waited < maxLoadDelay); waited += loadDelay {
		time.Sleep(loadDelay)
	}
	mach.LoadPages(m.life)
}

func asDamagedMemory(err error) error {
	if sandbox.KindOf(err) == sandbox.Damaged {
		return &damagedMemory{err}
	}
	return err
}

func configOf(sb sandbox.Sandbox) agentclient.Config {
	env := map[string]string{}
	maps.Copy(env, sb.Image.Env)
	maps.Copy(env, sb.Env)
	return agentclient.Config{
		SandboxID: sb.ID, TemplateID: sb.Image.TemplateID, Env: env, User: sb.Image.User, Workdir: sb.Image.Workdir,
		Resources: sb.Resources, Mounts: sb.Mounts, Rebooted: sb.Boots > 1,
	}
}
