package cluster

import (
	"cmp"
	"context"
	"errors"
	"hash/fnv"
	"io"
	"slices"
	"strings"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/cluster/detour"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// returnTimeout is how long a worker that has gone is expected to be replaced.
const returnTimeout = 2 * time.Minute

// ErrNoneReady means that the workers which could serve are starting, stopping or out of reach.
var ErrNoneReady = sandbox.Errorf(sandbox.Unavailable, "no worker that could run the sandbox is ready: try again shortly")

func (m *Member) needOf(sb sandbox.Sandbox) (need, error) {
	pools, err := m.opts.poolsFor(sb.Team, sb.Where.Pool)
	n := need{pools: pools, region: sb.Where.Region, cpu: sb.Build.CPU, limit: sb.Resources.MemoryBytes, memory: firstMemory(sb.Saved.MemoryBytes)}
	if sb.Saved.Memory == "" && sb.Host.Instance == "" { // A sandbox without memory needs only the same architecture.
		n.cpu, _, _ = strings.Cut(n.cpu, " ")
	}
	return n, err
}

// Fits reports whether this worker may hold a sandbox.
func (m *Member) Fits(sb sandbox.Sandbox) bool {
	n, err := m.needOf(sb)
	return err == nil && n.fits(m.Self())
}

// Takes reports whether this worker can start a sandbox now.
func (m *Member) Takes(sb sandbox.Sandbox) bool {
	n, err := m.needOf(sb)
	self := m.Self()
	return err == nil && isReady(self) && n.fits(self) && n.hasRoom(self)
}

// Place chooses the worker for a sandbox that has no guest, and that its owner cannot take.
func (m *Member) Place(ctx context.Context, sb sandbox.Sandbox) (worker string, err error) {
	n, err := m.needOf(sb)
	if err != nil {
		return "", err
	}
	candidates, err := m.candidates(ctx, n, m.view())
	if err != nil { // The view may be stale, so the workers are read again before a refusal.
		var workers []store.Worker
		if workers, err = m.Workers(ctx); err == nil {
			candidates, err = m.candidates(ctx, n, workers)
		}
	}
	if err != nil {
		return "", err
	}
	n.busyCPUs = m.busyCPUs(ctx, sb)
	return m.demand.choose(n, candidates, m.twelfths(2*renewAfter)), nil
}

// candidates returns the workers that can start a sandbox now, or says why there are none.
func (m *Member) candidates(ctx context.Context, n need, workers []store.Worker) ([]store.Worker, error) {
	self := m.Self()
	if i := slices.IndexFunc(workers, func(w store.Worker) bool { return w.ID == self.ID }); i >= 0 {
		workers[i] = self
	}
	workers = slices.DeleteFunc(workers, func(w store.Worker) bool { return !n.fits(w) || w.LeaseLeft < -returnTimeout })
	if len(workers) == 0 {
		return nil, n.unmet()
	}
	if workers = slices.DeleteFunc(workers, func(w store.Worker) bool { return !m.available(w) }); len(workers) == 0 {
		return nil, ErrNoneReady
	}
	if slices.ContainsFunc(workers, func(w store.Worker) bool { return w.MaxSandboxes > 0 }) {
		// The workers' reports are a few seconds old, and a limit on sandboxes must be exact.
		counts, err := m.opts.Store.GuestCounts(ctx)
		if err != nil {
			return nil, err
		}
		for i, w := range workers {
			if w.ID != self.ID {
				workers[i].Load.Sandboxes = counts[w.ID]
			}
		}
	}
	if workers = slices.DeleteFunc(workers, func(w store.Worker) bool { return !n.hasRoom(w) }); len(workers) == 0 {
		return nil, Full(n.pools...)
	}
	return workers, nil
}

// Full is the error of pools that have no room.
func Full(pools ...string) error { return &fullError{pools} }

type fullError struct{ pools []string }

func (e *fullError) Error() string { return e.Unwrap().Error() }

func (e *fullError) Unwrap() error {
	return sandbox.Errorf(sandbox.Exhausted,
		"every worker of pool %s is full: try again when others have finished, or more workers have started", strings.Join(e.pools, " and "))
}

func (n need) unmet() error {
	wanted := "pool " + strings.Join(n.pools, " or ")
	if n.region != "" {
		wanted += ", region " + n.region
	}
	if n.limit > 0 {
		wanted += ", " + units.FormatSize(n.limit) + " of memory"
	}
	if n.cpu != "" {
		wanted += ", a processor like the one that it last ran on"
	}
	return sandbox.Errorf(sandbox.Invalid, "no worker has what the sandbox needs (%s): the operator's `torpor workers` lists them", wanted)
}

// Refuse counts a refusal that a user is about to get, if it is for a lack of room, and returns it.
func (m *Member) Refuse(ctx context.Context, err error) error {
	full, ok := errors.AsType[*fullError](err)
	if !ok {
		return err
	}
	for _, pool := range full.pools {
		m.mu.Lock()
		m.refusals[pool]++
		m.mu.Unlock()
		if err := m.opts.Store.NoteRefusal(ctx, pool); err != nil {
			m.opts.Log.Warn("cannot record that a pool is full", "pool", pool, "error", err)
		}
	}
	_, _ = m.Workers(ctx) // This makes the load metric show the refusal at once.
	return err
}

// Keeper returns the sandbox's owner if that should go on serving it, and otherwise "". from is the
// worker that passed the request on, if one did.
func (m *Member) Keeper(ctx context.Context, sb sandbox.Sandbox, from string) (worker string, err error) {
	if sb.Owner.Worker == m.ID() {
		return m.ID(), nil
	}
	owner, err := m.Find(ctx, sb.Owner.Worker)
	// Only the owner gives a sleeper away. It has the files, and a burst of requests at other workers
	// would otherwise all try to claim the sandbox.
	serving := m.available(owner) || (owner.Phase == store.Ready && !owner.Live() && m.JustBack())
	if (owner.Live() && !sb.Movable()) || (serving && from != owner.ID) {
		return owner.ID, nil
	}
	return "", err
}

// Route returns the Keeper of a sandbox, or else the worker that should claim it.
func (m *Member) Route(ctx context.Context, sb sandbox.Sandbox, from string) (worker string, err error) {
	if worker, err = m.Keeper(ctx, sb, from); worker != "" || err != nil {
		return worker, err
	}
	if from != "" && m.Takes(sb) {
		return m.ID(), nil
	}
	worker, err = m.Place(ctx, sb)
	if err != nil && sandbox.KindOf(err) != sandbox.Unavailable {
		return m.ID(), nil // Many requests need no room, since they do not wake the sandbox.
	}
	return worker, err
}

// Inherits reports whether this worker is the one to act for a sandbox that no worker looks after.
// If no worker has room and the sandbox need not wake, that is the leader.
func (m *Member) Inherits(sb sandbox.Sandbox, mustWake bool) bool {
	n, err := m.needOf(sb)
	able := slices.DeleteFunc(m.view(), func(w store.Worker) bool { return err != nil || !isReady(w) || !n.fits(w) || !n.hasRoom(w) })
	if len(able) == 0 {
		return !mustWake && m.Leads()
	}
	return favourite(able, sb.ID) == m.ID()
}

// Builder returns the worker that should run a team's template build. It prefers another worker that
// was chosen before, which has the uploads. If none is ready, it may have the request start again.
func (m *Member) Builder(ctx context.Context, team, chosen string) (worker string, err error) {
	route := detour.Of(ctx)
	if chosen != "" && chosen != m.ID() && chosen != route.Sender() {
		if w, err := m.Find(ctx, chosen); err != nil || (w.Live() && w.Phase != store.Starting) {
			return chosen, err
		}
	}
	pools, err := m.opts.poolsFor(team, "")
	if err != nil {
		return "", err
	}
	workers, err := m.Workers(ctx)
	if err != nil {
		return "", err
	}
	workers = slices.DeleteFunc(workers, func(w store.Worker) bool { return !m.available(w) || !slices.Contains(pools, w.Pool) })
	switch {
	case len(workers) > 0:
		return favourite(workers, team), nil
	case route.Wait():
		return "", detour.ErrTaken
	}
	return "", ErrNoneReady
}

// favourite gives every worker the same answer for a key, and the answer seldom changes when workers come and go.
func favourite(workers []store.Worker, key string) string {
	weight := func(w store.Worker) uint64 {
		hash := fnv.New64a()
		_, _ = io.WriteString(hash, key+"/"+w.ID)
		return hash.Sum64()
	}
	return slices.MaxFunc(workers, func(a, b store.Worker) int { return cmp.Compare(weight(a), weight(b)) }).ID
}
