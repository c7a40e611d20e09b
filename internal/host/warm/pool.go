// Package warm keeps machines ready for the sandboxes that are in demand.
//
// A blank machine has gVisor's processes started, and serves any start of its size. A booted one runs
// a template on empty disks, and serves a create. Neither has a record, so after a crash they are
// swept and their disks are leftovers.
package warm

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/base/wait"
	"torpor/internal/host/capacity"
	"torpor/internal/host/machine"
	"torpor/internal/host/memimage"
	"torpor/internal/host/statefiles"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// demandLife is how long a create or a wake counts as demand for more of its shape.
	demandLife = 10 * time.Minute
	// refillInterval keeps a refill out of the way of the first commands of the sandbox just made.
	refillInterval = 200 * time.Millisecond
	makeTimeout    = 5 * time.Minute
)

// Worker says when this server may start guests.
type Worker interface {
	CheckLease() error
	AwaitLease(ctx context.Context)
	// Leaving is closed when the server begins to hand its sandboxes over.
	Leaving() <-chan struct{}
}

// Options are what a Pool is made of.
type Options struct {
	Host   *machine.Host
	Files  *statefiles.Store
	Disk   *capacity.Disk
	Memory *capacity.Memory
	Worker Worker
	Log    *slog.Logger
	// Resolve finds a template, and keeps its layers in being until release is called.
	Resolve  func(ctx context.Context, team, ref string) (origin sandbox.Origin, release func(), err error)
	Binaries sandbox.Binaries
	// Size is how many machines are kept for each shape in demand.
	Size int
}

// Pool is safe for concurrent use.
type Pool struct {
	opts    Options
	demands demands
}

// New returns a pool that stays empty until Run.
func New(opts Options) *Pool {
	return &Pool{opts: opts, demands: demands{byShape: map[shape]*demand{}, asked: make(chan struct{}, 1)}}
}

// Ready is a machine that was made ahead. A blank one has no disks.
type Ready struct {
	Machine       *machine.Machine
	Disk, Scratch string
	// Release lets the template's layers go.
	Release func()
}

func (r *Ready) files() []store.File { return store.Files(sandbox.Saved{Disk: r.Disk}, r.Scratch) }

// Count returns how many machines of each kind are ready.
func (p *Pool) Count() (booted, blank int) { return p.demands.count() }

// NoteCreate counts a sandbox that was made from a template as demand for more like it.
func (p *Pool) NoteCreate(sb sandbox.Sandbox, template string) {
	if p.opts.Size > 0 {
		p.demands.note(shapeOf(sb), sb.Team, template)
	}
}

// TakeBooted returns a running guest that is now sb's, or nil if sb has to start its own.
func (p *Pool) TakeBooted(ctx context.Context, sb sandbox.Sandbox) *Ready {
	ready := p.demands.take(shapeOf(sb))
	if ready == nil {
		return nil
	}
	if err := ready.Machine.Assign(ctx, sb); err != nil {
		p.opts.Log.Warn("cannot use a guest from the pool", "error", err)
		p.drop(ctx, ready)
		return nil
	}
	return ready
}

// TakeBlank returns nil if no blank machine is ready for sb. image is nil for a boot.
func (p *Pool) TakeBlank(ctx context.Context, sb sandbox.Sandbox, image *memimage.Image) *machine.Machine {
	// A mount reaches a blank machine's namespace as it was first made, and so would be writable there.
	readOnly := slices.ContainsFunc(sb.Mounts, func(mount sandbox.Mount) bool { return mount.ReadOnly })
	if p.opts.Size == 0 || sb.Build != p.opts.Binaries || readOnly {
		return nil
	}
	key := shape{size: sb.Resources}
	p.demands.note(key, "", "")
	ready := p.demands.take(key)
	if ready == nil {
		return nil
	}
	if !ready.Machine.Takes(sb, image) {
		p.drop(ctx, ready)
		return nil
	}
	return ready.Machine
}

// Run fills the pool while the host has room and nothing else is starting. It empties it when ctx ends.
func (p *Pool) Run(ctx context.Context) {
	drain := func(matches func(shape, *demand) bool) {
		for _, ready := range p.demands.forget(matches) {
			p.drop(ctx, ready)
		}
	}
	defer drain(func(shape, *demand) bool { return true })
	for ctx.Err() == nil {
		// The pool gives way well before any sandbox has to.
		memory := p.opts.Memory.Room()
		short := memory.Below(1.5) || p.opts.Disk.Room().Lacks(capacity.ForNewData) > 0 || wait.Closed(p.opts.Worker.Leaving())
		drain(func(_ shape, d *demand) bool { return short || time.Since(d.askedAt) > demandLife })
		key, wanted, active := p.demands.lacking(p.opts.Size)
		switch {
		case !active:
			select {
			case <-p.demands.asked:
			case <-ctx.Done():
			}
		case wanted == nil || p.opts.Memory.Starting() || memory.Below(2) || p.opts.Worker.CheckLease() != nil || fault.Point("pool.fill") != nil:
			wait.For(ctx, refillInterval)
		default:
			ready, err := p.make(ctx, key, wanted)
			if err != nil {
				p.opts.Log.Warn("cannot start a guest ahead", "template", wanted.template, "error", err)
				drain(func(other shape, _ *demand) bool { return other == key })
				continue
			}
			p.demands.add(key, ready)
		}
	}
}

// make finishes a machine that it has begun, even if the server starts to stop meanwhile.
func (p *Pool) make(life context.Context, key shape, wanted *demand) (*Ready, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(life), makeTimeout)
	defer cancel()
	if key.layers == "" {
		blank, err := p.opts.Host.NewBlank(ctx, p.opts.Binaries, key.size)
		return &Ready{Machine: blank, Release: func() {}}, err
	}
	origin, release, err := p.opts.Resolve(life, wanted.team, wanted.template)
	if err != nil {
		return nil, err
	}
	ready := &Ready{Disk: statefiles.NewDiskName(), Scratch: statefiles.NewDiskName(), Release: release}
	sb := sandbox.Sandbox{
		ID: "spare", Image: sandbox.Image{Layers: origin.Image.Layers, User: origin.Image.User}, Resources: key.size,
		Egress: sandbox.Egress{NoInternet: true}, Saved: sandbox.Saved{Disk: ready.Disk}, Scratch: ready.Scratch, Build: p.opts.Binaries,
	}
	err = errors.New("the template was rebuilt")
	if shapeOf(sb) == key {
		err = p.boot(ctx, ready, sb, func() bool { return life.Err() != nil })
	}
	if err != nil {
		p.drop(ctx, ready)
	}
	return ready, err
}

func (p *Pool) boot(ctx context.Context, ready *Ready, sb sandbox.Sandbox, stopping func() bool) error {
	files := p.opts.Files
	if err := files.RecordPending(ctx, ready.files()); err != nil {
		return err
	}
	if err := errors.Join(files.Create(ctx, ready.Scratch, sb.Resources.DiskBytes), files.CreateRoot(ctx, ready.Disk, sb.Resources.DiskBytes)); err != nil {
		return err
	}
	release, err := p.opts.Memory.ReserveStart(ctx, "", 0)
	if err != nil {
		return err
	}
	p.opts.Worker.AwaitLease(ctx)
	launch := machine.Launch{Sandbox: sb, Hurried: stopping, BeforeRun: func(sandbox.Placement) error { return p.opts.Worker.CheckLease() }}
	ready.Machine, err = p.opts.Host.Launch(ctx, launch, func(*memimage.Image) *machine.Machine { return nil })
	release()
	if err != nil {
		return err
	}
	return ready.Machine.Park(ctx)
}

func (p *Pool) drop(ctx context.Context, ready *Ready) {
	ctx = context.WithoutCancel(ctx)
	if ready.Machine != nil {
		ready.Machine.Remove(ctx)
	}
	p.opts.Files.Discard(ctx, ready.files())
	ready.Release()
}
