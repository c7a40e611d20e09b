package build

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"sync"
	"time"

	"torpor/internal/base/keyed"
)

// sharedPatience is how long a build waits for a download that may be another team's.
const sharedPatience = 2 * time.Minute

// Cache finds the layer that a step made in another build, which may still be running. One serves all of a server's builds.
type Cache struct {
	// Recorded looks among the builds that have ended. It pins the layer until release, which is never nil.
	// The layer need not be on this host.
	Recorded func(ctx context.Context, key string) (id string, found bool, release func(), err error)

	locks keyed.Locks[string]

	mu sync.Mutex
	// fresh holds, by key, the layers of the builds that are running.
	fresh map[string]*string
}

// stepKey digests all that goes into a step. Only builds in the same scope can arrive at the same key.
func stepKey(scope string, lower []string, inputs []any) (string, error) {
	description, err := json.Marshal([]any{scope, lower, inputs})
	sum := sha256.Sum256(description)
	return hex.EncodeToString(sum[:20]), err
}

func (b *Builder) teamScope() string { return "team " + b.Team }

// lockStep waits for any other build that is at the same step, so that this one can use its result.
func (b *Builder) lockStep(ctx context.Context, key string) (unlock func(), err error) {
	if b.Cache.locks.Count(key) > 0 {
		b.Log.Notef(LevelInfo, "Waiting for another build that is at this step.")
	}
	return b.Cache.locks.Lock(ctx, key)
}

// lockShared is lockStep for a key that another team may hold, with a download as slow as it likes.
// After sharedPatience the build goes on without the lock, which only saves work.
func (b *Builder) lockShared(ctx context.Context, key string) (unlock func(), err error) {
	limited, cancel := context.WithTimeout(ctx, sharedPatience)
	defer cancel()
	if unlock, err = b.lockStep(limited, key); err != nil {
		return func() {}, ctx.Err()
	}
	return unlock, nil
}

// find pins the layer that it returns. A step that changed nothing has the empty id.
func (b *Builder) find(ctx context.Context, key string) (id string, found bool, err error) {
	b.Cache.mu.Lock()
	fresh := b.Cache.fresh[key]
	if fresh != nil {
		b.Defer(b.Layers.Pin(*fresh))
	}
	b.Cache.mu.Unlock()
	if fresh != nil {
		b.added = true // The other build may not have synced it yet.
		return *fresh, true, nil
	}
	id, found, release, err := b.Cache.Recorded(ctx, key)
	b.Defer(release)
	return id, found, err
}

// remember notes a step's layer, which must be pinned, for this build's record and for the builds that run beside it.
func (b *Builder) remember(key, id string) {
	if b.used == nil {
		b.used = map[string]string{}
	}
	b.used[key] = id
	c := b.Cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fresh == nil {
		c.fresh = map[string]*string{}
	}
	c.fresh[key] = &id
	b.Defer(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.fresh[key] == &id {
			delete(c.fresh, key)
		}
	})
}
