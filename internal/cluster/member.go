// Package cluster makes a server one worker of many. It holds the worker's lease, knows the others,
// and says where a sandbox should run. All that the workers agree on is rows in the store.
package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/host/cgroup"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const joinTries = 10

// Host is the worker's own guests.
type Host interface {
	Load() store.Load
	// Disown must kill the guests of the sandboxes that moved before it returns, since every guest is thawed next.
	Disown([]store.MovedFiles) error
}

// unattached is the Host of a worker that does not yet run its guests. It may have those of an earlier run.
type unattached struct{}

func (unattached) Load() store.Load { return store.Load{} }

func (unattached) Disown(moved []store.MovedFiles) error {
	for _, one := range moved {
		if one.Newer == nil || one.Newer.Host.Cgroup == "" {
			continue
		}
		if err := cgroup.Doom(one.Newer.Host.Cgroup); err != nil {
			return err
		}
	}
	return nil
}

// Brake stops all of a worker's guests, whatever becomes of the worker.
type Brake interface {
	// RunFor lets the guests run until length after since, and no longer.
	RunFor(since time.Time, length time.Duration) error
}

// Options are what a Member is made of.
type Options struct {
	Config
	// Version and CPU describe the worker.
	Version, CPU string
	Store        *store.Store
	Brake        Brake
	Log          *slog.Logger
	// Failed takes, if it has room, an error after which the worker must stop.
	Failed chan<- error
}

// Member is this worker's place in the cluster. It is safe for concurrent use.
type Member struct {
	opts     Options
	joinedAt time.Time
	leaving  chan struct{}
	stop     context.CancelFunc
	running  sync.WaitGroup
	// renewing keeps an older renewal from landing after a newer one.
	renewing sync.Mutex
	// braking keeps the brake and runUntil in step. It is taken before mu.
	braking sync.Mutex
	demand  demand

	mu                     sync.Mutex
	host                   Host
	phase                  store.Phase
	leaseUntil, regainedAt time.Time
	// runUntil is leaseUntil, or later by the promises of witnesses.
	runUntil time.Time
	// renewedAt is when the last renewal that succeeded was sent, and recoveredAt when an overdue one last did.
	renewedAt, recoveredAt time.Time
	// unanswered means that a renewal has been sent since. It named witnesses.
	unanswered bool
	witnesses  []string
	// named holds when each recent witness was last named in a renewal.
	named map[string]time.Time
	// boundUntil is the end of this worker's last promise.
	boundUntil time.Time
	// workers is as of readAt.
	workers  []store.Worker
	readAt   time.Time
	suspects map[string]time.Time
	refusals map[string]int64
}

// Join takes a lease, and keeps it until Leave. The worker takes no sandboxes until it is Ready.
func Join(ctx context.Context, opts Options) (*Member, error) {
	// The Helm chart puts every host in brackets, in case it is IPv6. A URL allows brackets only for IPv6.
	host, port, err := net.SplitHostPort(opts.Address)
	if err != nil {
		return nil, err
	}
	opts.Address = net.JoinHostPort(host, port)
	m := &Member{
		opts: opts, host: unattached{}, joinedAt: time.Now(), phase: store.Starting, leaving: make(chan struct{}),
		suspects: map[string]time.Time{}, refusals: map[string]int64{opts.Pool: 0}, named: map[string]time.Time{},
		boundUntil: time.Now().Add(opts.Lease), // An earlier run may have promised.
	}
	// A renewal has a short time limit, and a database that is slow for a moment should not end a start.
	for tries := 1; ; tries++ {
		if err = m.renew(ctx); err == nil {
			break
		}
		slow := sandbox.KindOf(err) == sandbox.Unavailable || errors.Is(err, context.DeadlineExceeded)
		if !slow || tries == joinTries || !wait.For(ctx, time.Second) {
			return nil, err
		}
	}
	if _, err := m.Workers(ctx); err != nil {
		return nil, err
	}
	ctx, m.stop = context.WithCancel(context.WithoutCancel(ctx))
	m.running.Go(func() { m.keepLease(ctx) })
	m.running.Go(func() { m.keepView(ctx) })
	return m, nil
}

// Attach gives the member the worker's guests. Call it once, before any guest is started or adopted.
func (m *Member) Attach(host Host) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.host = host
}

func (m *Member) attached() Host {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.host
}

// Leave gives up the lease. No guest may remain.
func (m *Member) Leave(ctx context.Context) error {
	m.stop()
	m.running.Wait()
	m.mu.Lock()
	m.phase, m.leaseUntil, m.runUntil = store.Stopped, time.Time{}, time.Time{}
	m.mu.Unlock()
	self := m.Self()
	self.Lease, self.Terms.UnboundAt = 0, m.terms().UnboundAt
	return m.opts.Store.RenewLease(ctx, self)
}

// Enter tells the cluster of the worker's next phase: at once if it can, else with the next renewal.
func (m *Member) Enter(ctx context.Context, phase store.Phase) {
	m.mu.Lock()
	if phase == store.Draining && m.phase != phase {
		close(m.leaving)
	}
	m.phase = phase
	m.mu.Unlock()
	if m.renew(ctx) == nil {
		_, _ = m.Workers(ctx)
	}
}

// ID names this worker in the store.
func (m *Member) ID() string {
	return m.opts.Store.Worker()
}

// IsSelf reports whether a worker's id in a record means this worker.
func (m *Member) IsSelf(worker string) bool { return worker == m.ID() }

// Secret returns the secret of that name, which is the same on every worker.
func (m *Member) Secret(ctx context.Context, name string) (string, error) {
	return m.opts.Store.ClusterSecret(ctx, name, sandbox.NewToken()+sandbox.NewToken())
}

// Owner is what the records that this worker makes say of it.
func (m *Member) Owner() sandbox.Owner {
	return sandbox.Owner{Worker: m.ID(), Name: m.opts.Name, Pool: m.opts.Pool, Region: m.opts.Region, Fence: 1}
}

// Lease is how long a renewal lasts.
func (m *Member) Lease() time.Duration { return m.opts.Lease }

// MaxSandboxes is as in Config.
func (m *Member) MaxSandboxes() int { return m.opts.MaxSandboxes }

// Patience is how long a request waits for a move, or for a dead worker's lease to run out.
func (m *Member) Patience() time.Duration { return 3*m.opts.Lease + time.Minute }

// Leaving is closed when the worker begins to drain.
func (m *Member) Leaving() <-chan struct{} {
	return m.leaving
}

// Draining reports whether the worker is handing its sandboxes over.
func (m *Member) Draining() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.phase == store.Draining
}

// Self describes this worker as it is now.
func (m *Member) Self() store.Worker {
	load := m.attached().Load()
	if m.opts.MilliCPUs > 0 {
		load.CPUs = min(load.CPUs, float64(m.opts.MilliCPUs)/1000)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return store.Worker{
		ID: m.ID(), Name: m.opts.Name, Address: m.opts.Address, Pool: m.opts.Pool, Region: m.opts.Region, Version: m.opts.Version,
		CPU: m.opts.CPU, MaxSandboxes: m.opts.MaxSandboxes, Lease: m.opts.Lease, Phase: m.phase, Load: load,
		HeedsWitnesses: true, JoinedAt: m.joinedAt, LeaseLeft: time.Until(m.leaseUntil),
	}
}

// Leads reports whether this worker should do the jobs that one does for all.
// Two may lead for a moment, so those jobs must be safe to overlap.
func (m *Member) Leads() bool {
	workers := m.view()
	first := slices.IndexFunc(workers, isReady)
	return m.CheckLease() == nil && first >= 0 && workers[first].ID == m.ID()
}

func isReady(w store.Worker) bool { return w.Live() && w.Phase == store.Ready }
