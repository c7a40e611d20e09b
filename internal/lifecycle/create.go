package lifecycle

import (
	"cmp"
	"context"
	"maps"
	"time"

	"torpor/internal/host/network"
	"torpor/internal/sandbox"
)

// source is what a new sandbox's files are copied from. The zero source is an empty disk.
type source struct {
	saved    sandbox.Saved
	binaries sandbox.Binaries
	// diskBytes is the size of the saved disk. A copy grows if its sandbox asks for more. A fork leaves it zero.
	diskBytes int64
	// snapshotID is set if the files are a snapshot's, which may have to be fetched.
	snapshotID string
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
		unlock, err := m.nameLocks.Lock(ctx, req.Team+"/"+req.Name)
		if err != nil {
			return sb, false, err
		}
		defer unlock()
		if existing, found, err := m.named(ctx, req); err != nil || found {
			return existing, false, err
		}
	}
	if sb, err = m.create(ctx, req); err != nil && req.Name != "" {
		if existing, found, _ := m.named(ctx, req); found { // Another worker made it first.
			return existing, false, nil
		}
	}
	if err == nil {
		m.archive.Created(ctx, sb)
	}
	return sb, err == nil, err
}

func (m *Manager) named(ctx context.Context, req sandbox.Request) (sandbox.Sandbox, bool, error) {
	existing, found, err := m.store.Sandbox(ctx, req.Team, req.Name)
	return m.controllers.freshen(existing), found && existing.Team == req.Team, err
}

func (m *Manager) create(ctx context.Context, req sandbox.Request) (sb sandbox.Sandbox, err error) {
	sb = sandbox.Sandbox{
		Team: req.Team, Name: req.Name, Labels: req.Labels, Hidden: req.Hidden, Env: req.Env, Resources: req.Resources,
		Policy: req.Policy.Or(sandbox.DefaultPolicy), Timeout: req.Timeout, Egress: req.Egress, Ports: req.Ports,
		Mounts: req.Mounts, Hooks: req.Hooks, Where: req.Where,
	}
	// This comes before the template is fetched, which only the chosen worker need do.
	if err := m.fleet.PlaceNew(ctx, sb); err != nil {
		return sandbox.Sandbox{}, m.fleet.Reroute(ctx, err)
	}
	from, release, err := m.resolve(ctx, req, &sb)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer release()
	// A snapshot or a template may need more memory, or another processor, than this host has.
	resolved := sb
	resolved.Build, resolved.Saved = from.binaries, from.saved
	if !sb.Hidden {
		if err := m.fleet.CheckFit(ctx, resolved); err != nil {
			return sandbox.Sandbox{}, m.fleet.Reroute(ctx, err)
		}
	}
	sb.Hooks = sb.Hooks.Or(sandbox.Hooks{})
	if err := m.opts.Memory.Fit(&sb.Resources, req.Resources); err != nil {
		return sandbox.Sandbox{}, err
	}
	if len(sb.Mounts) > 0 {
		mounts, release, err := m.opts.Volumes.Resolve(ctx, sb.Team, sb.Mounts)
		if err != nil {
			return sandbox.Sandbox{}, err
		}
		defer release()
		sb.Mounts = mounts
	}
	if sb, err = m.spawn(ctx, sb, from); err == nil && req.Image == nil && canBootAhead(sb, from) {
		m.opts.Machines.NoteCreate(sb, req.Template)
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
	origin, release, err := m.opts.Templates.Resolve(ctx, req.Team, req.Template)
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
	// A size that the saved disk does not fit boots the template's image afresh, and one that the memory does not fit boots that disk.
	if size := sb.Resources.Or(snap.Resources); found && checkResize(snap.Resources, size, 0) == nil {
		sb.Resources, from = size, sourceOf(snap, "template")
		// An earlier engine may restore its guest with the size that it was saved with.
		keepsItsSize := size != snap.Resources && snap.Build.Engine != m.opts.Binaries.Engine
		if keepsItsSize || checkResize(snap.Resources, size, snap.Saved.MemoryBytes) != nil {
			from.saved = sandbox.Saved{Disk: snap.Saved.Disk}
		}
	}
	return from, release, nil
}

func (m *Manager) fromSnapshot(ctx context.Context, ref string, sb *sandbox.Sandbox) (source, error) {
	snap, err := m.GetSnapshot(sandbox.WithActor(ctx, sandbox.Actor{Team: sb.Team, System: sb.Hidden}), ref) // A build may use a template's snapshot.
	if err != nil {
		return source{}, err
	}
	size := sb.Resources.Or(snap.Resources)
	if err := checkResize(snap.Resources, size, snap.Saved.MemoryBytes); err != nil {
		return source{}, sandbox.Errorf(sandbox.Invalid, "snapshot %s does not fit that size, since %v", snap.ID, err)
	}
	env := map[string]string{}
	maps.Copy(env, snap.Env)
	maps.Copy(env, sb.Env)
	sb.Image, sb.Resources, sb.Env, sb.Hooks, sb.Parent = snap.Image, size, env, sb.Hooks.Or(snap.Hooks), snap.ID
	if len(sb.Mounts) == 0 && !sb.Hidden {
		sb.Mounts = snap.Mounts
	}
	return sourceOf(snap, "snapshot"), nil
}
