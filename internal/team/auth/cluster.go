package auth

import (
	"context"
	"slices"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/store"
)

const (
	// followInterval is how late a worker learns of a revocation or a quota made on another.
	followInterval = 500 * time.Millisecond
	// readInterval bounds the load that wrong keys can put on the database: all who wait share one read.
	readInterval = 50 * time.Millisecond
	readTimeout  = 5 * time.Second
)

// Follow takes in what other workers change, until ctx ends. On one machine it returns at once.
func (k *Keys) Follow(ctx context.Context) {
	for k.store.Shared() && wait.For(ctx, followInterval) {
		_ = k.CatchUp(ctx) // What is known goes on working while the database is away.
	}
}

// CatchUp returns once all that other workers had stored before the call is in memory.
func (k *Keys) CatchUp(ctx context.Context) error {
	if !k.store.Shared() {
		return nil
	}
	asked := time.Now()
	k.changing.Lock()
	defer k.changing.Unlock()
	if k.readAt.Before(asked) {
		time.Sleep(time.Until(k.readAt.Add(readInterval)))
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
		defer cancel()
		k.readAt = time.Now()
		k.readErr = k.load(ctx)
	}
	return k.readErr
}

// beginChange keeps every other change, on any worker, from coming between a check and a write.
func (k *Keys) beginChange(ctx context.Context) (end func(), err error) {
	unlock, err := k.store.Lock(ctx, "keys")
	if err != nil {
		return nil, err
	}
	if err := k.CatchUp(ctx); err != nil {
		unlock()
		return nil, err
	}
	k.changing.Lock()
	return func() {
		k.changing.Unlock()
		unlock()
	}, nil
}

// load brings memory up to the store. The caller holds k.changing.
func (k *Keys) load(ctx context.Context) error {
	changes, err := k.store.KeyChanges(ctx)
	if err != nil {
		return err
	}
	var keys []store.Key
	if changes != k.keyChanges {
		if keys, err = k.store.Keys(ctx); err != nil {
			return err
		}
	}
	quotas, err := k.store.Quotas(ctx)
	if err != nil {
		return err
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	k.keyChanges = changes
	for _, key := range keys {
		k.remember(key)
	}
	if len(keys) > 0 {
		slices.SortStableFunc(k.keys, func(a, b *knownKey) int { return a.CreatedAt.Compare(b.CreatedAt) })
	}
	for team, limits := range k.teams {
		if limits.quota != quotas[team] {
			k.teams[team] = newTeamLimits(quotas[team])
		}
	}
	return nil
}
