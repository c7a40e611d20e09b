package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/host/cgroup"
	"torpor/internal/host/machine"
	"torpor/internal/host/memimage"
	"torpor/internal/host/network"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const defaultTemplate = "base"

// source is what a new sandbox's files are copied from. The zero source is an empty disk.
type source struct {
	saved sandbox.Saved
	build sandbox.Binaries
	// hold keeps saved on the local disk while it is copied, under the names that it returns. It is nil
	// if the caller does that.
	hold func(context.Context) (local sandbox.Saved, release func(), err error)
	// resumeCause and savedAt are what --on-resume is told.
	resumeCause string
	savedAt     time.Time
}

// Create returns a running sandbox. If the request names one that exists, it returns that one
// as it is, with created false.
func (m *Manager) Create(ctx context.Context, req sandbox.Request) (sb sandbox.Sandbox, created bool, err error) {
	if actor := sandbox.ActorOf(ctx); !actor.System {
		req.Team = actor.Team
	}
	if req.Team == "" {
		return sb, false, sandbox.Errorf(sandbox.Forbidden, "a sandbox needs a team")
	}
	if err := cmp.Or(req.Validate(), network.Validate(req.Egress)); err != nil {
		return sb, false, err
	}
	if req.Name != "" {
		defer m.locks.lock("sandbox-name/" + req.Team + "/" + req.Name)()
		if existing, found, err := m.named(ctx, req); err != nil || found {
			return existing, false, err
		}
	}
	if sb, err = m.create(ctx, req); err != nil && req.Name != "" {
		if existing, found, _ := m.named(ctx, req); found { // Another worker made it first.
			return existing, false, nil
		}
	}
	return sb, err == nil, err
}

func (m *Manager) named(ctx context.Context, req sandbox.Request) (sandbox.Sandbox, bool, error) {
	existing, found, err := m.store.Sandbox(ctx, req.Team, req.Name)
	return m.freshen(existing), found && existing.Team == req.Team, err
}

func (m *Manager) create(ctx context.Context, req sandbox.Request) (sb sandbox.Sandbox, err error) {

	sb = sandbox.Sandbox{
		Team: req.Team, Name: req.Name, Labels: req.Labels, Hidden: req.Hidden, Env: req.Env, Resources: req.Resources,
		Policy: req.Policy.Or(sandbox.DefaultPolicy), Timeout: req.Timeout, Egress: req.Egress, Ports: req.Ports,
		Mounts: req.Mounts, Hooks: req.Hooks, Where: req.Where,
	}
	// This comes before the template is fetched, which only the chosen worker need do.
	if err := m.placeNew(ctx, sb); err != nil {
		return sandbox.Sandbox{}, err
	}
	from, release, err := m.resolve(ctx, req, &sb)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer release()
	resolved := sb
	if resolved.Build, resolved.Saved = from.build, from.saved; !sb.Hidden && !m.Cluster.Fits(resolved) {
		return sandbox.Sandbox{}, cmp.Or(m.placeNew(ctx, resolved), sandbox.ErrMoved)
	}
	sb.Hooks = sb.Hooks.Or(sandbox.Hooks{})
	if err := fitHost(&sb.Resources, req.Resources); err != nil {
		return sandbox.Sandbox{}, err
	}
	if len(sb.Mounts) > 0 {
		mounts, release, err := m.Volumes.Resolve(ctx, sb.Team, sb.Mounts)
		if err != nil {
			return sandbox.Sandbox{}, err
		}
		defer release()
		sb.Mounts = mounts
	}
	if sb, err = m.spawn(ctx, sb, from); err == nil && m.opts.PoolSize > 0 && req.Image == nil && fitsPool(sb, from) {
		m.pool.note(shapeOf(sb), sb.Team, cmp.Or(req.Template, defaultTemplate))
	}
	return sb, err
}

// resolve fills in what sb takes from its template or snapshot.
func (m *Manager) resolve(ctx context.Context, req sandbox.Request, sb *sandbox.Sandbox) (from source, release func(), err error) {
	release = func() {}
	switch {
	case req.Image != nil:
		sb.Image = *req.Image
		return from, release, nil
	case req.Snapshot != "":
		from, err = m.fromSnapshot(ctx, req.Snapshot, sb)
		return from, release, err
	}
	origin, release, err := m.Templates.Resolve(ctx, req.Team, cmp.Or(req.Template, defaultTemplate))
	if sandbox.KindOf(err) == sandbox.NotFound {
		// E2B's clients pass snapshots as templates.
		if from, snapErr := m.fromSnapshot(ctx, req.Template, sb); sandbox.KindOf(snapErr) != sandbox.NotFound {
			return from, func() {}, snapErr
		}
	}
	if err != nil {
		return from, nil, err
	}
	sb.Image, sb.Resources = origin.Image, sb.Resources.Or(origin.Resources)
	if origin.SnapshotID == "" {
		return from, release, nil
	}
	snap, found, err := m.store.Snapshot(ctx, "", origin.SnapshotID)
	if err != nil {
		release()
		return from, nil, err
	}
	// A disk cannot change its size, so another size boots the template's image afresh.
	if size := sb.Resources.Or(snap.Resources); found && size.DiskBytes == snap.Resources.DiskBytes {
		sb.Resources, from = size, m.snapshotSource(snap, "template")
		if size != snap.Resources {
			from.saved = sandbox.Saved{Disk: snap.Saved.Disk}
		}
	}
	return from, release, nil
}

func (m *Manager) fromSnapshot(ctx context.Context, ref string, sb *sandbox.Sandbox) (source, error) {
	snap, err := m.GetSnapshot(sandbox.WithActor(ctx, sandbox.Actor{Team: sb.Team}), ref)
	if err != nil {
		return source{}, err
	}
	size := sb.Resources.Or(snap.Resources)
	if size.DiskBytes != snap.Resources.DiskBytes || (snap.Saved.Memory != "" && size != snap.Resources) {
		return source{}, sandbox.Errorf(sandbox.Invalid,
			"snapshot %s was taken with %d CPUs, %s of memory and %s of disk: leave the size out (a files-only snapshot allows other CPUs and memory)",
			snap.ID, snap.Resources.CPUs, units.FormatSize(snap.Resources.MemoryBytes), units.FormatSize(snap.Resources.DiskBytes))
	}
	env := map[string]string{}
	maps.Copy(env, snap.Env)
	maps.Copy(env, sb.Env)
	sb.Image, sb.Resources, sb.Env, sb.Hooks, sb.Parent = snap.Image, size, env, sb.Hooks.Or(snap.Hooks), snap.ID
	if len(sb.Mounts) == 0 {
		sb.Mounts = snap.Mounts
	}
	return m.snapshotSource(snap, "snapshot"), nil
}

// fitHost fills in the default size, shrinking what the user did not ask for to fit the host.
func fitHost(size *sandbox.Resources, asked sandbox.Resources) error {
	cpus := runtime.NumCPU()
	memory, _, err := cgroup.HostMemory()
	if err != nil {
		return err
	}
	switch {
	case asked.CPUs > cpus:
		return sandbox.Errorf(sandbox.Invalid, "%d CPUs are more than this host has: ask for %d or fewer", asked.CPUs, cpus)
	case asked.MemoryBytes > memory:
		return sandbox.Errorf(sandbox.Invalid, "%s of memory is more than this host has: ask for less than %s", units.FormatSize(asked.MemoryBytes), units.FormatSize(memory))
	}
	defaults := sandbox.DefaultResources
	defaults.CPUs, defaults.MemoryBytes = min(defaults.CPUs, cpus), min(defaults.MemoryBytes, memory/2/units.MiB*units.MiB)
	*size = size.Or(defaults)
	return nil
}

// spawn makes a sandbox with the settings in sb. No record exists until it runs, so a failure or a
// crash leaves only leftovers.
func (m *Manager) spawn(ctx context.Context, sb sandbox.Sandbox, from source) (sandbox.Sandbox, error) {
	start := time.Now()
	sb.ID, sb.Seeds, sb.CreatorKey = sandbox.NewID(sandbox.SandboxPrefix), sandbox.NewSeeds(), sandbox.ActorOf(ctx).KeyID
	if err := m.checkRoomToCreate(); err != nil {
		return sandbox.Sandbox{}, err
	}
	releaseStorage, err := m.holdStorage(ctx, sb.Team, func() int64 { return m.diskBytes(from.saved) })
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer releaseStorage()
	settled, err := m.admit(ctx, sb)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer settled()

	o := m.hold(sb.ID)
	defer o.release()
	o.load.Do(func() {})
	leave, err := o.takeSeat(ctx, sb)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer leave()
	o.turn <- struct{}{}
	defer o.passTurn()
	if m.life.Err() != nil {
		return sandbox.Sandbox{}, errShuttingDown
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), transitionLimit)
	defer cancel()

	sb.Boots, sb.Revision, sb.Build, sb.Owner = 1, 1, m.opts.Build, m.Cluster.Owner()
	if s := m.takeSpare(ctx, sb, from); s != nil {
		defer s.unpin()
		sb.Saved, sb.Scratch = sandbox.Saved{Disk: s.disk}, s.scratch
		if err = o.begin(ctx, sb, from, firstGuest{machine: s.machine}, start); err != nil {
			m.discard(ctx, s.files())
		}
	} else {
		err = o.beginAfresh(ctx, sb, from, start)
	}
	if err != nil {
		told := sandbox.Report(m.log.With("sandbox", sb.ID, "team", sb.Team), "create failed", err)
		return sandbox.Sandbox{}, sandbox.Errorf(told.Kind, "cannot create a sandbox: %s", told.Message)
	}
	return o.current(), nil
}

// beginAfresh makes a new sandbox's files, and starts its guest on them.
func (o *owner) beginAfresh(ctx context.Context, sb sandbox.Sandbox, from source, start time.Time) (err error) {
	m, copied := o.m, sandbox.Saved{Disk: newDiskName(), Copied: true}
	if from.saved.Memory != "" && !m.isRetired(from.build.Engine) {
		copied.Memory, copied.MemoryBytes = newMemoryName(), from.saved.MemoryBytes
	}
	sb.Saved, sb.Scratch = sandbox.Saved{Disk: copied.Disk}, newDiskName()
	files := store.Files(copied, sb.Scratch)
	if err = m.expect(ctx, files); err == nil {
		err = m.makeFiles(ctx, from, copied, sb)
	}
	var first firstGuest
	if err == nil {
		first, err = m.launchFirst(ctx, &sb, from, copied)
	}
	if err == nil {
		err = o.begin(ctx, sb, from, first, start)
	}
	if err != nil {
		m.discard(ctx, files)
		return err
	}
	m.discardLater(ctx, memoryFile(copied.Memory))
	return nil
}

func (m *Manager) makeFiles(ctx context.Context, from source, copied sandbox.Saved, sb sandbox.Sandbox) error {
	if err := m.host.Disks.Create(ctx, sb.Scratch, sb.Resources.DiskBytes); err != nil {
		return err
	}
	if from.saved.Disk == "" {
		return errors.Join(m.host.Disks.Create(ctx, copied.Disk, sb.Resources.DiskBytes), fault.Point("create.disk"))
	}
	return m.copySource(ctx, from, copied)
}

// copySource gives a source's files new names, which share their blocks.
func (m *Manager) copySource(ctx context.Context, from source, to sandbox.Saved) error {
	if from.hold != nil {
		local, release, err := from.hold(ctx)
		if err != nil {
			return err
		}
		defer release()
		from.saved = local
	}
	if err := errors.Join(m.host.Disks.Clone(from.saved.Disk, to.Disk), fault.Point("copy.disk")); err != nil || to.Memory == "" {
		return err
	}
	return errors.Join(memimage.Link(m.host.Data.Memory(from.saved.Memory), m.host.Data.Memory(to.Memory)), fault.Point("copy.memory"))
}

// firstGuest is how a new sandbox started.
type firstGuest struct {
	machine  *machine.Machine
	restored bool
	// lost says why the source's memory was not restored, if it had any.
	lost string
}

// launchFirst restores the copied memory if it can, and otherwise boots from the copied disk.
func (m *Manager) launchFirst(ctx context.Context, sb *sandbox.Sandbox, from source, copied sandbox.Saved) (first firstGuest, err error) {
	if copied.Memory != "" {
		sb.Build = from.build
		first.machine, err = m.launch(ctx, *sb, copied, m.whileHeld)
		damage, damaged := errors.AsType[*damagedMemory](err)
		if first.restored = err == nil; !damaged {
			return first, err
		}
		first.lost = m.explain(sb.ID, damage.error)
	} else if from.saved.Memory != "" {
		first.lost = "the engine that saved its memory was retired"
	}
	sb.Build = m.opts.Build
	first.machine, err = m.launch(ctx, *sb, sb.Saved, m.whileHeld)
	return first, err
}

// begin runs a new sandbox's hooks, and stores its record.
func (o *owner) begin(ctx context.Context, sb sandbox.Sandbox, from source, first firstGuest, start time.Time) error {
	mach, restored, lost := first.machine, first.restored, first.lost
	now := time.Now()
	sb.CreatedAt, sb.StartedAt, sb.RuntimeLeft, sb.Host = now, now, sb.Policy.MaxRuntime, mach.Placement()
	sb.Enter(sandbox.Running, sandbox.CauseUser, now)
	if sb.Timeout.EndAt = (time.Time{}); sb.Timeout.Length > 0 {
		sb.Timeout.EndAt = now.Add(sb.Timeout.Length)
	}
	sb.MarkUsed(now)
	results := []sandbox.Event{withDetail(newEvent(ctx, sandbox.EventCreate, sandbox.Sandbox{}, sb, sandbox.CauseUser, start), "from "+cmp.Or(sb.Parent, sb.Image.Name, "an image"))}
	results[0].Time = sb.CreatedAt // so that a sandbox's history covers all of its life
	if lost != "" {
		sb.MemoryLostAt = now
		results = append(results, withDetail(newEvent(ctx, sandbox.EventMemoryLost, sb, sb, sandbox.CauseCrash, now), lost))
	}
	guest := newGuest(mach, sb.Boots)
	unguard := o.m.guardStarting(mach)
	// To its user, a sandbox from a template is starting, even if its processes were saved running.
	if restored && sb.Parent != "" {
		results = append(results, o.onResume(ctx, guest, sandbox.Sandbox{AsleepSince: from.savedAt}, sb, wakeup{cause: sandbox.CauseUser, resumeCause: from.resumeCause})...)
	} else if restored {
		results = append(results, runHook(ctx, guest, sb, "on-start", sb.Hooks.OnStart, sandbox.CauseUser, nil)...)
	} else {
		results = append(results, o.onBoot(ctx, guest, sb, sandbox.CauseUser)...)
	}
	unguard()
	if err := o.persist(ctx, "create", sb, store.Commit{Events: results, Labels: true}); err != nil {
		return errors.Join(err, mach.Destroy(ctx))
	}
	o.install(guest, sb)
	return nil
}
