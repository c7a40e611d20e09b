// Package quota refuses what would take a team past its limits. It never stops what already runs.
package quota

import (
	"context"
	"strings"
	"sync"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// StoredBytes returns how much disk a team takes for one kind of thing.
type StoredBytes func(ctx context.Context, team string) (int64, error)

// Guard admits sandboxes and growth in storage. It reserves room in the store, where every worker sees it.
type Guard struct {
	store  *store.Store
	limits func(team string) store.Quota
	stored []StoredBytes

	mu     sync.Mutex
	spares []spare
}

// New frees what an earlier run of this server had reserved. limits returns a team's quota, and must
// be cheap, since every wake calls it. A team's storage is the sum of stored.
func New(ctx context.Context, records *store.Store, limits func(team string) store.Quota, stored ...StoredBytes) (*Guard, error) {
	return &Guard{store: records, limits: limits, stored: stored}, records.DropStaleAdmissions(ctx)
}

// Use is what counts against a quota.
type Use struct {
	// Awake and CPUs are of running sandboxes. A paused one holds only memory.
	Awake, CPUs  int
	MemoryBytes  int64
	StorageBytes int64
}

// Admit decides whether sb may start to run. If so, it reserves room for it until release is called,
// which must be after its new state is stored. It touches no database for a team with no quota, nor for
// a thaw that has a spare.
func (g *Guard) Admit(ctx context.Context, sb sandbox.Sandbox) (release func(), err error) {
	limits, thaw := g.limits(sb.Team), sb.State == sandbox.Paused
	if !limitsRunning(limits) && (thaw || limits.MemoryBytes == 0) {
		return func() {}, nil
	}
	fits := func(s spare) bool {
		return thaw && s.team == sb.Team && s.cpus >= sb.Resources.CPUs && s.limits == limits
	}
	id := sandbox.NewID("adm")
	if taken := g.takeSpares(1, fits); len(taken) > 0 {
		id = taken[0].id
	} else if err := g.reserve(context.WithoutCancel(ctx), id, sb, limits); err != nil {
		return nil, err
	}
	return func() { g.drop(ctx, id) }, nil
}

// reserve stores an admission. If only spares are in its way, it recalls them and waits.
func (g *Guard) reserve(ctx context.Context, id string, sb sandbox.Sandbox, limits store.Quota) error {
	for began := time.Now(); ; time.Sleep(spareInterval) {
		var inTheWay []string
		err := g.store.Admit(ctx, id, sb, func(guests []sandbox.Sandbox) error {
			inTheWay = nil
			if err := refusal(sb, total(withoutSpares(guests), sb.ID), limits); err != nil {
				return err
			}
			for _, guest := range guests {
				if isSpare(guest) {
					inTheWay = append(inTheWay, guest.ID)
				}
			}
			return refusal(sb, total(guests, sb.ID), limits)
		})
		if sandbox.KindOf(err) != sandbox.Exhausted || len(inTheWay) == 0 || time.Since(began) > recallTimeout {
			return err
		}
		if err := g.store.RecallAdmissions(ctx, inTheWay); err != nil {
			return err
		}
	}
}

func (g *Guard) drop(ctx context.Context, id string) {
	keepTrying(func() error { return g.store.DropAdmission(context.WithoutCancel(ctx), id) })
}

// CheckSize refuses a sandbox that would pass the quota even alone.
func (g *Guard) CheckSize(sb sandbox.Sandbox) error { return excess(sb, Use{}, g.limits(sb.Team)) }

// keepTrying calls drop, and repeats it in the background while the database is away or its disk is full.
func keepTrying(drop func() error) {
	if drop() != nil {
		time.AfterFunc(time.Second, func() { keepTrying(drop) })
	}
}

// Use returns what a team has now.
func (g *Guard) Use(ctx context.Context, team string) (Use, error) {
	guests, err := g.store.TeamGuests(ctx, team)
	if err != nil {
		return Use{}, err
	}
	use := total(withoutSpares(guests), "")
	use.StorageBytes, err = g.storedBytes(ctx, team)
	return use, err
}

// total adds up the live guests, but for one. A sandbox that is listed twice counts as its last entry.
func total(guests []sandbox.Sandbox, except string) (use Use) {
	live := map[string]sandbox.Sandbox{}
	for _, sb := range guests {
		if sb.ID != except && sb.State.Live() {
			live[sb.ID] = sb
		}
	}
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

// tooManyAtOnce has the words of E2B's refusal, which programs look for in order to wait and try again.
const tooManyAtOnce = "the maximum number of concurrent sandboxes is reached"

// IsPassing reports whether err refuses a sandbox that the quota will admit once others have stopped.
func IsPassing(err error) bool {
	return sandbox.KindOf(err) == sandbox.Exhausted && strings.Contains(err.Error(), tooManyAtOnce)
}

func refusal(sb sandbox.Sandbox, others Use, limits store.Quota) error {
	err := excess(sb, others, limits)
	if err != nil && excess(sb, Use{}, limits) == nil {
		return sandbox.Errorf(sandbox.Exhausted, "%s: %v", tooManyAtOnce, err)
	}
	return err
}

func excess(sb sandbox.Sandbox, others Use, limits store.Quota) error {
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
