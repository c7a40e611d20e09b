package auth

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/time/rate"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// teamLimits never changes: a new quota replaces it.
type teamLimits struct {
	quota    store.Quota
	requests *rate.Limiter // nil when there is no limit
}

func newTeamLimits(quota store.Quota) *teamLimits {
	limits := &teamLimits{quota: quota}
	if quota.RequestRate > 0 {
		limits.requests = rate.NewLimiter(rate.Limit(quota.RequestRate), quota.RequestRate)
	}
	return limits
}

// Teams returns, sorted, the caller's team, or every team for an operator.
func (k *Keys) Teams(ctx context.Context) ([]string, error) {
	if err := k.CatchUp(ctx); err != nil {
		return nil, err
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(k.teams)), func(team string) bool { return !manages(ctx, team) }), nil
}

// Quota returns a team's quota. It does not check who asks.
func (k *Keys) Quota(team string) store.Quota {
	if limits := k.limitsOf(team); limits != nil {
		return limits.quota
	}
	return store.Quota{}
}

// ChangeQuota lets an operator alter a team's quota. What the team already runs is left alone.
func (k *Keys) ChangeQuota(ctx context.Context, team string, change func(*store.Quota)) error {
	if err := RequireOperator(ctx); err != nil {
		return err
	}
	end, err := k.beginChange(ctx)
	if err != nil {
		return err
	}
	defer end()
	limits := k.limitsOf(team)
	if limits == nil {
		return sandbox.Errorf(sandbox.NotFound, "there is no team %.70q: `torpor key create --team NAME` makes one", team)
	}
	quota := limits.quota
	change(&quota)
	if quota.Awake < 0 || quota.CPUs < 0 || quota.MemoryBytes < 0 || quota.StorageBytes < 0 || quota.RequestRate < 0 {
		return sandbox.Errorf(sandbox.Invalid, "a quota cannot be negative: use 0 for no limit")
	}
	if err := k.store.SetQuota(context.WithoutCancel(ctx), team, quota); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.teams[team] = newTeamLimits(quota)
	return nil
}

func (k *Keys) limitsOf(team string) *teamLimits {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.teams[team]
}

func (k *Keys) spendRequest(team string) error {
	limits := k.limitsOf(team)
	if limits.requests == nil || limits.requests.Allow() {
		return nil
	}
	return sandbox.Errorf(sandbox.Exhausted,
		"team %s is over its quota of %d requests a second: slow down, or ask the operator to raise it", team, limits.quota.RequestRate)
}
