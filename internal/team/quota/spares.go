package quota

import (
	"context"
	"slices"
	"strings"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// A worker reserves a few admissions ahead for each team that has guests on it, so that a thaw need not wait
// for the database. These spares count against the quota, which thus stays exact. They take at most half of
// the room that is left, and a start that they are in the way of recalls them.

const (
	maxSpares     = 4
	sparePrefix   = "spare-"
	spareInterval = 250 * time.Millisecond
	// spareRest is how long a worker reserves no spares for a team that had no room for them.
	spareRest = 10 * time.Second
	// recallTimeout is how long a start waits for spares to be given up. Their worker may be dead.
	recallTimeout = 10 * time.Second
)

type spare struct {
	id, team string
	cpus     int
	// limits is the quota that it was reserved under.
	limits store.Quota
}

func isSpare(guest sandbox.Sandbox) bool { return strings.HasPrefix(guest.ID, sparePrefix) }

func withoutSpares(guests []sandbox.Sandbox) []sandbox.Sandbox {
	return slices.DeleteFunc(slices.Clone(guests), isSpare)
}

func limitsRunning(limits store.Quota) bool { return limits.Awake > 0 || limits.CPUs > 0 }

// takeSpares removes from the stock, and returns, up to limit spares that match.
func (g *Guard) takeSpares(limit int, matches func(spare) bool) (taken []spare) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.spares = slices.DeleteFunc(g.spares, func(s spare) bool {
		take := len(taken) < limit && matches(s)
		if take {
			taken = append(taken, s)
		}
		return take
	})
	return taken
}

func (g *Guard) countSpares(matches func(spare) bool) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(g.spares), func(s spare) bool { return !matches(s) }))
}

func (g *Guard) dropSpares(ctx context.Context, matches func(spare) bool) (dropped []spare) {
	dropped = g.takeSpares(g.countSpares(matches), matches)
	for _, s := range dropped {
		g.drop(ctx, s.id)
	}
	return dropped
}

// KeepSpares keeps the stock until ctx ends. live returns the sandboxes that have a guest on this worker.
func (g *Guard) KeepSpares(ctx context.Context, live func() []sandbox.Sandbox) {
	all := func(spare) bool { return true }
	defer g.dropSpares(ctx, all)
	restingSince := map[string]time.Time{}
	wait.Every(ctx, spareInterval, func(ctx context.Context) {
		if g.countSpares(all) > 0 {
			recalled, err := g.store.RecalledAdmissions(ctx)
			if err != nil {
				return // The stock stays, for thaws during an outage.
			}
			for _, s := range g.dropSpares(ctx, func(s spare) bool { return slices.Contains(recalled, s.id) }) {
				restingSince[s.team] = time.Now()
			}
		}
		guests, cpus := map[string]int{}, map[string]int{}
		for _, sb := range live() {
			guests[sb.Team], cpus[sb.Team] = guests[sb.Team]+1, max(cpus[sb.Team], sb.Resources.CPUs)
		}
		g.dropSpares(ctx, func(s spare) bool { return s.cpus != cpus[s.team] || s.limits != g.limits(s.team) })
		for team, count := range guests {
			next := spare{id: sandbox.NewID(sparePrefix), team: team, cpus: cpus[team], limits: g.limits(team)}
			if !limitsRunning(next.limits) || time.Since(restingSince[team]) < spareRest ||
				g.countSpares(func(s spare) bool { return s.team == team }) >= min(count, maxSpares) {
				continue
			}
			if sandbox.KindOf(g.reserveSpare(ctx, next)) == sandbox.Exhausted {
				restingSince[team] = time.Now()
			}
		}
	})
}

func (g *Guard) reserveSpare(ctx context.Context, s spare) error {
	sb := sandbox.Sandbox{ID: s.id, Team: s.team, State: sandbox.Paused, Resources: sandbox.Resources{CPUs: s.cpus}}
	err := g.store.Admit(ctx, s.id, sb, func(guests []sandbox.Sandbox) error {
		// Every spare counts twice, this one too.
		all, used := total(guests, ""), total(withoutSpares(guests), "")
		return excess(sb, Use{Awake: 2*all.Awake - used.Awake + 1, CPUs: 2*all.CPUs - used.CPUs + s.cpus}, s.limits)
	})
	if err == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.spares = append(g.spares, s)
	}
	return err
}
