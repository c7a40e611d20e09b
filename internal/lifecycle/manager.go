// Package lifecycle runs the sandboxes of one host: their transitions, their idleness and their recovery.
//
// A sandbox that is live or in use has a controller in memory, and any other is only a row in the
// store. Transitions take the controller's turn, one at a time, and never run under a request's
// context. To follow a wake, read access.go, controller.go and wake.go.
//
// Locks are taken in this order:
//
//  1. a sandbox name's lock, by Create and Update
//  2. a controller's turn
//  3. a snapshot's lock
//  4. registry.mu
//  5. controller.mu
package lifecycle

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"torpor/internal/base/fair"
	"torpor/internal/base/keyed"
	"torpor/internal/base/seal"
	"torpor/internal/host/capacity"
	"torpor/internal/host/statefiles"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Templates turns a template's name into what a sandbox is made from.
type Templates interface {
	// Resolve keeps the origin's files in being until release is called.
	Resolve(ctx context.Context, team, ref string) (origin sandbox.Origin, release func(), err error)
}

// Volumes finds shared folders.
type Volumes interface {
	// Resolve fills in the mounts' ids, and keeps their volumes in being until release is called.
	Resolve(ctx context.Context, team string, mounts []sandbox.Mount) (resolved []sandbox.Mount, release func(), err error)
}

// Quota refuses what would take a team past its limits. Each method counts what it allows until
// release is called, which must be after the change is stored or has failed.
type Quota interface {
	// Admit lets a sandbox start to run.
	Admit(ctx context.Context, sb sandbox.Sandbox) (release func(), err error)
	// CheckSize refuses a size with which the sandbox could never be admitted. It counts nothing.
	CheckSize(sb sandbox.Sandbox) error
	// HoldStorage lets a team store more. It calls growth only if the team has a limit.
	HoldStorage(ctx context.Context, team string, growth func() int64) (release func(), err error)
}

// Options are what a Manager is made of.
type Options struct {
	Store    *store.Store
	Files    *statefiles.Store
	Disk     *capacity.Disk
	Memory   *capacity.Memory
	Machines Machines
	// Fleet is Solo on one machine.
	Fleet Fleet
	// Archive is NoArchive on a server that has none.
	Archive   Archive
	Templates Templates
	Volumes   Volumes
	Quota     Quota
	// Keys seal what may be a credential, before it enters a record.
	Keys seal.Keys
	// FinalSample receives the last reading of each guest. It must not block.
	FinalSample func(sandbox.Sample)
	Log         *slog.Logger

	// Binaries are what guests boot under.
	Binaries sandbox.Binaries
	// RetiredEngines may no longer run: their guests boot from disk under Binaries.
	RetiredEngines   []string
	ExpiredRetention time.Duration
	// TimeoutGrace is how long after the last request work may put off a timeout that pauses.
	TimeoutGrace time.Duration
	// MaxGuests limits the sandboxes that are live or starting. Zero means no limit.
	MaxGuests int
}

// Manager is safe for concurrent use. Its methods see only the sandboxes of the context's actor,
// and take an id or a name wherever they take a ref.
type Manager struct {
	*Snapshots

	opts    Options
	store   *store.Store
	files   *statefiles.Store
	fleet   Fleet
	archive Archive
	log     *slog.Logger

	controllers registry
	nameLocks   keyed.Locks[string]
	// backlogs are the changes that callers can see, and that are being stored for the first time.
	backlogs pending
	saves    saveCounts
	// diffs limits how many run at once, since each has two disks mounted.
	diffs *fair.Gate
	// idsOnTheClock holds the hibernated sandboxes whose clocks are being acted on, or that rest after a failure.
	idsOnTheClock sync.Map

	background sync.WaitGroup
	// life ends when Shutdown begins.
	life context.Context
	end  context.CancelFunc
}

// New returns a manager that does nothing until Start.
func New(opts Options) *Manager {
	m := &Manager{opts: opts, store: opts.Store, files: opts.Files, fleet: opts.Fleet, archive: opts.Archive, log: opts.Log}
	m.Snapshots = &Snapshots{store: opts.Store, files: opts.Files, fleet: opts.Fleet, archive: opts.Archive, log: opts.Log}
	m.diffs = fair.NewGate(maxDiffs, diffTimeout)
	m.controllers = registry{m: m, byID: map[string]*controller{}}
	m.life, m.end = context.WithCancel(sandbox.AsSystem(context.Background()))
	return m
}

// CheckLease returns an error while this host may not run guests, and so has frozen them all.
func (m *Manager) CheckLease() error { return m.fleet.CheckLease() }

var errShuttingDown = sandbox.Errorf(sandbox.Unavailable, "the server is shutting down: try again when it is back")

func notFound(ref string) error {
	return sandbox.Errorf(sandbox.NotFound, "no sandbox %.80q: `torpor ls` lists them", ref)
}

// do runs a transition of one sandbox, and returns the record as the transition left it.
func (m *Manager) do(ctx context.Context, ref string, t turn, transition func(context.Context, *controller) error) (sandbox.Sandbox, error) {
	c, err := m.find(ctx, ref)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer c.unref()
	var sb sandbox.Sandbox
	err = c.do(ctx, t, func(ctx context.Context) error {
		err := transition(ctx, c)
		sb = c.current()
		return err
	})
	if err == nil {
		m.fleet.NoteEffect(ctx)
	}
	return sb, m.fleet.Reroute(ctx, err)
}
