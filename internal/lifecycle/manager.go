// Package lifecycle owns every sandbox: its transitions, its idleness and its recovery.
//
// A sandbox that is live or in use has an owner in memory, and any other is only a row in the store.
// Transitions take the owner's turn, one at a time, and never run under a request's context.
// Lock order: a name or snapshot lock may be taken with a turn held but not the reverse, except by
// Create; then Manager.mu; then owner.mu.
package lifecycle

import (
	"context"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"torpor/internal/cluster"
	"torpor/internal/cluster/detour"
	"torpor/internal/host/capacity"
	"torpor/internal/host/machine"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// transitionLimit ends a transition that hangs. It is far above what saving any guest takes.
const transitionLimit = 30 * time.Minute

// Templates turns a template's name into what a sandbox is made from.
type Templates interface {
	// Resolve keeps the origin's files in being until release is called.
	Resolve(ctx context.Context, team, ref string) (origin sandbox.Origin, release func(), err error)
}

// Volumes finds and places shared folders.
type Volumes interface {
	machine.Volumes
	// Resolve fills in the mounts' ids, and keeps their volumes in being until release is called.
	Resolve(ctx context.Context, team string, mounts []sandbox.Mount) (resolved []sandbox.Mount, release func(), err error)
	// KeepNewer saves what others have written to the files that stale guests hold open.
	KeepNewer(ctx context.Context, mounts []sandbox.Mount) error
}

// Options are what a Manager is made of.
type Options struct {
	Store   *store.Store
	Host    *machine.Host
	Reserve *capacity.Disk
	Log     *slog.Logger
	// Build is what guests boot under.
	Build sandbox.Binaries
	// RetiredEngines may no longer run: their guests boot from disk under Build.
	RetiredEngines   []string
	ExpiredRetention time.Duration
	// TimeoutGrace is how long after the last request work may put off a timeout that pauses.
	TimeoutGrace time.Duration
	// PoolSize is how many machines are made ahead for each shape in demand.
	PoolSize int
}

// Manager is safe for concurrent use. Its methods see only the sandboxes of the context's actor,
// and take an id or a name wherever they take a ref.
type Manager struct {
	// The exported fields are set before Start. All but Templates may be nil.
	Templates Templates
	Volumes   Volumes
	Archive   Archiver
	// Cluster and Peers are nil on one machine.
	Cluster *cluster.Member
	Peers   Peers
	// Admit may refuse to let a sandbox run. settled is called once its new state is stored, or
	// the attempt has failed.
	Admit func(ctx context.Context, sb sandbox.Sandbox) (settled func(), err error)
	// HoldStorage may refuse growth of a team's storage, and otherwise counts it until release.
	HoldStorage func(ctx context.Context, team string, growth func() int64) (release func(), err error)
	// OnFinalSample receives the last reading of each guest. It must not block.
	OnFinalSample func(sandbox.Sample)

	opts  Options
	store *store.Store
	host  *machine.Host
	log   *slog.Logger

	// starts and saves bound how many guests do either at once, so that a burst queues rather
	// than thrashes.
	starts, saves chan struct{}
	locks         keyedLocks
	background    sync.WaitGroup
	// life ends when Shutdown begins.
	life context.Context
	end  context.CancelFunc

	space  spaceGuard
	memory memoryGuard
	pool   pool
	load   guestLoad
	loans  loans
	// strays holds the last that Disown was told of.
	strays chan []store.Stray

	mu     sync.Mutex
	owners map[string]*owner
	// unstored holds a channel for each wake that callers can see but the store does not have yet.
	unstored map[chan struct{}]bool
}

// New returns a manager that does nothing until Start.
func New(opts Options) *Manager {
	m := &Manager{
		opts: opts, store: opts.Store, host: opts.Host, log: opts.Log,
		starts: make(chan struct{}, 4*runtime.NumCPU()), saves: make(chan struct{}, 2*runtime.NumCPU()),
		pool:   pool{demands: map[shape]*demand{}, asked: make(chan struct{}, 1)},
		owners: map[string]*owner{}, unstored: map[chan struct{}]bool{}, strays: make(chan []store.Stray, 1),
	}
	m.life, m.end = context.WithCancel(sandbox.AsSystem(context.Background()))
	return m
}

// Build is the engine and guest agent that sandboxes boot under.
func (m *Manager) Build() sandbox.Binaries { return m.opts.Build }

var errShuttingDown = sandbox.Errorf(sandbox.Unavailable, "the server is shutting down: try again when it is back")

func notFound(ref string) error {
	return sandbox.Errorf(sandbox.NotFound, "no sandbox %.80q: `torpor ls` lists them", ref)
}

// hold returns the owner of an id, which stays in memory until it is released.
func (m *Manager) hold(id string) *owner {
	m.mu.Lock()
	defer m.mu.Unlock()
	o := m.owners[id]
	if o == nil {
		o = &owner{m: m, id: id, turn: make(chan struct{}, 1), changed: make(chan struct{})}
		m.owners[id] = o
	}
	o.holders++
	return o
}

func (o *owner) release() {
	o.m.mu.Lock()
	defer o.m.mu.Unlock()
	if o.holders--; o.holders == 0 {
		delete(o.m.owners, o.id)
	}
}

// own holds the owner of a sandbox that the actor may see.
func (m *Manager) own(ctx context.Context, ref string) (*owner, error) {
	actor := sandbox.ActorOf(ctx)
	o, err := m.ownID(ctx, actor, ref)
	if sandbox.KindOf(err) != sandbox.NotFound || actor.Team == "" {
		return o, err
	}
	sb, found, err := m.store.Sandbox(ctx, actor.Team, ref)
	if err != nil {
		return nil, err
	} else if !found {
		return nil, notFound(ref)
	}
	return m.ownID(ctx, actor, sb.ID)
}

func (m *Manager) ownID(ctx context.Context, actor sandbox.Actor, id string) (*owner, error) {
	o := m.hold(id)
	// The record is read after the owner exists, so no other owner can change it in between.
	loaded := false
	o.load.Do(func() {
		var sb sandbox.Sandbox
		sb, _, o.loadErr = m.store.Sandbox(context.WithoutCancel(ctx), "", id)
		o.publish(sb)
		loaded = true
	})
	err := o.loadErr
	if m.Cluster != nil && !loaded {
		err = o.refresh(ctx)
	}
	o.mu.Lock()
	if err == nil && (!o.exists() || !actor.Sees(o.record.Team)) {
		err = notFound(id)
	}
	o.mu.Unlock()
	if err == nil {
		err = o.sendToKeeper(ctx)
	}
	if err != nil {
		o.release()
		return nil, err
	}
	return o, nil
}

// do runs a transition of one sandbox, and returns the record as it left it.
func (m *Manager) do(ctx context.Context, ref string, transition func(context.Context, *owner) error) (sandbox.Sandbox, error) {
	o, err := m.own(ctx, ref)
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	defer o.release()
	var sb sandbox.Sandbox
	err = o.do(ctx, func(ctx context.Context) error {
		err := transition(ctx, o)
		sb = o.current()
		return err
	})
	if err == nil {
		detour.Of(ctx).Settle()
	}
	return sb, redirect(ctx, err)
}

// liveOwners holds every owner that has a guest. The caller releases them.
func (m *Manager) liveOwners() []*owner {
	m.mu.Lock()
	defer m.mu.Unlock()
	var live []*owner
	for _, o := range m.owners {
		if o.liveGuest() != nil {
			o.holders++
			live = append(live, o)
		}
	}
	return live
}

// every calls work at each interval until Shutdown.
func (m *Manager) every(interval time.Duration, work func(context.Context)) {
	m.background.Go(func() {
		tick := time.NewTicker(interval)
		defer tick.Stop()
		for {
			select {
			case <-m.life.Done():
				return
			case <-tick.C:
				work(m.life)
			}
		}
	})
}

// occupy takes a place in a semaphore.
func occupy(ctx context.Context, places chan struct{}) (leave func(), err error) {
	select {
	case places <- struct{}{}:
		return sync.OnceFunc(func() { <-places }), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
