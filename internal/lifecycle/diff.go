package lifecycle

import (
	"context"
	"path"
	"time"

	"torpor/internal/host/disk"
	"torpor/internal/host/machine"
	"torpor/internal/host/statefiles"
	"torpor/internal/host/treediff"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	maxDiffs    = 4
	diffTimeout = 5 * time.Minute
)

// DiffOptions say what to compare a sandbox's files with.
type DiffOptions struct {
	// Snapshot is empty for the sandbox's template.
	Snapshot string
	// Path narrows the diff to one file or folder.
	Path string
}

// Diff lists how a sandbox's files differ from its template's or a snapshot's, as of one instant. It does not
// wake the sandbox, and holds its turn only while the disk is cloned.
func (m *Manager) Diff(ctx context.Context, ref string, opts DiffOptions) (treediff.Result, error) {
	if opts.Path != "" && !path.IsAbs(opts.Path) {
		return treediff.Result{}, sandbox.Errorf(sandbox.Invalid, "%.200q is not an absolute path: write it like /home/user/project", opts.Path)
	}
	var snap sandbox.Snapshot
	sb, err := m.Get(ctx, ref)
	if err == nil && opts.Snapshot != "" {
		snap, err = m.GetSnapshot(sandbox.WithActor(ctx, sandbox.Actor{Team: sb.Team}), opts.Snapshot)
	}
	if err != nil {
		return treediff.Result{}, err
	}
	leave, err := m.diffs.Enter(ctx, sb.Team)
	if err != nil {
		return treediff.Result{}, err
	}
	defer leave()

	var now sandbox.Saved
	sb, err = m.do(ctx, sb.ID, turn{}, func(ctx context.Context, c *controller) (err error) {
		now, err = c.copyState(ctx, true)
		return err
	})
	if err != nil {
		return treediff.Result{}, err
	}
	earlier := sandbox.Saved{Disk: statefiles.NewDiskName()}
	defer m.files.Discard(ctx, store.Files(now, earlier.Disk))
	before := machine.Files{Disk: earlier.Disk, Image: sb.Image}
	switch err = m.files.RecordPending(ctx, store.Files(earlier)); {
	case err != nil:
	case snap.ID == "":
		err = m.files.Create(ctx, earlier.Disk, disk.MinSize)
	default:
		before.Image, err = snap.Image, m.copySource(ctx, sourceOf(snap, ""), earlier)
	}
	if err != nil {
		return treediff.Result{}, err
	}

	tooSlow := sandbox.Errorf(sandbox.TooLarge, "the diff took over %s: narrow it with --path", diffTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, diffTimeout, tooSlow)
	defer cancel()
	defer context.AfterFunc(m.life, cancel)()
	result, err := m.opts.Machines.Diff(ctx, before, machine.Files{Disk: now.Disk, Image: sb.Image}, treediff.Options{
		Path: path.Join("/", opts.Path), SameHistory: snap.ID == "" || snap.ID == sb.Parent || snap.SandboxID == sb.ID,
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, err
}
