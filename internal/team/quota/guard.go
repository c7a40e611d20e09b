// Package quota refuses what would take a team past its limits. It never stops what already runs.
package quota

import (
	"context"
	"maps"
	"sync"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Guard admits sandboxes. Set its fields before use.
type Guard struct {
	Store *store.Store
	// Limits returns a team's quota, and must be cheap: every wake calls it.
	Limits func(team string) store.Quota
	// StoredBytes returns how much disk a team takes.
	StoredBytes func(ctx context.Context, team string) (int64, error)

	mu sync.Mutex
	// starting holds, by id, one machine's sandboxes that are admitted but not yet stored as running.
	starting map[string]sandbox.Sandbox
}

// Use is what counts against a quota.
type Use struct {
	// Awake and CPUs are of running sandboxes. A paused one holds only memory.
	Awake, CPUs  int
	MemoryBytes  int64
	StorageBytes int64
}

// Admit decides whether sb may start to run. If so, it holds room for it until settled is called,
// which must be after its new state is stored.
func (g *Guard) Admit(ctx context.Context, sb sandbox.Sandbox) (settled func(), err error) {
	limits := g.Limits(sb.Team)
	if limits.Awake == 0 && limits.CPUs == 0 && limits.MemoryBytes == 0 {
		return func() {}, nil
	}

	if g.Store.Shared() {
		return g.admitInCluster(ctx, sb, limits)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	others, err := g.live(ctx, sb.Team)
	if err != nil {
		return nil, err
	}
	delete(others, sb.ID)
	if err := refusal(sb, total(others), limits); err != nil {
		return nil, err
	}
	if g.starting == nil {
		g.starting = map[string]sandbox.Sandbox{}
	}
	g.starting[sb.ID] = sandbox.Sandbox{ID: sb.ID, Team: sb.Team, State: sandbox.Running, Resources: sb.Resources}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.starting, sb.ID)
	}, nil
}

// admitInCluster holds the room in the store, where every worker sees it.
func (g *Guard) admitInCluster(ctx context.Context, sb sandbox.Sandbox, limits store.Quota) (settled func(), err error) {
	id, lasting := sandbox.NewID("adm"), context.WithoutCancel(ctx)
	err = g.Store.Admit(lasting, id, sb, func(guests []sandbox.Sandbox) error {
		others := map[string]sandbox.Sandbox{}
		for _, other := range guests {
			if other.ID != sb.ID && other.State.Live() {
				others[other.ID] = other
			}
		}
		return refusal(sb, total(others), limits)
	})
	if err != nil {
		return nil, err
	}
	return func() { outlastOutage(func() error { return g.Store.DropAdmission(lasting, id) }) }, nil
}

// outlastOutage calls drop, and goes on doing so in the background while the database is away.
func outlastOutage(drop func() error) {
	if sandbox.KindOf(drop()) == sandbox.Unavailable {
		time.AfterFunc(time.Second, func() { outlastOutage(drop) })
	}
}

// Use returns what a team holds now.
func (g *Guard) Use(ctx context.Context, team string) (Use, error) {
	g.mu.Lock()
	live, err := g.live(ctx, team)
	g.mu.Unlock()
	if err != nil {
		return Use{}, err
	}
	use := total(live)
	use.StorageBytes, err = g.StoredBytes(ctx, team)
	return use, err
}

// live returns, by id, the team's sandboxes that hold memory or are about to. The caller holds g.mu.
func (g *Guard) live(ctx context.Context, team string) (map[string]sandbox.Sandbox, error) {
	// One query, since a sandbox that wakes would move between pages.
	placed, err := g.Store.TeamGuests(ctx, team)
	if err != nil {
		return nil, err
	}
	live := map[string]sandbox.Sandbox{}
	for _, sb := range placed {
		live[sb.ID] = sb
	}
	maps.Copy(live, g.starting)
	maps.DeleteFunc(live, func(_ string, sb sandbox.Sandbox) bool { return sb.Team != team || !sb.State.Live() })
	return live, nil
}

func total(live map[string]sandbox.Sandbox) (use Use) {
	for _, sb := range live {
		use.MemoryBytes += sb.Resources.MemoryBytes
		if sb.State == sandbox.Running {
			use.Awake++
			use.CPUs += sb.Resources.CPUs
		}
	}
	return use
}

const orAsk = ", or ask the operator to raise the quota"

func refusal(sb sandbox.Sandbox, others Use, limits store.Quota) error {
	wanted := sb.Resources
	switch {
	case limits.Awake > 0 && others.Awake >= limits.Awake:
		return sandbox.Errorf(sandbox.Exhausted, "team %s is at its quota of %d awake sandboxes: pause one%s", sb.Team, limits.Awake, orAsk)
	case limits.CPUs > 0 && others.CPUs+wanted.CPUs > limits.CPUs:
		return sandbox.Errorf(sandbox.Exhausted, "team %s uses %d of its quota of %d CPUs, and this sandbox needs %d: pause another or ask for fewer%s",
			sb.Team, others.CPUs, limits.CPUs, wanted.CPUs, orAsk)
	// A paused sandbox has its memory already.
	case limits.MemoryBytes > 0 && sb.State != sandbox.Paused && others.MemoryBytes+wanted.MemoryBytes > limits.MemoryBytes:
		return sandbox.Errorf(sandbox.Exhausted, "team %s uses %s of its quota of %s of memory, and this sandbox needs %s: hibernate another or ask for less%s",
			sb.Team, units.FormatSize(others.MemoryBytes), units.FormatSize(limits.MemoryBytes), units.FormatSize(wanted.MemoryBytes), orAsk)
	}
	return nil
}
