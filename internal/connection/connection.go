// Package connection keeps the record of where sandboxes went. Nothing here wakes a sandbox.
package connection

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// Kept is how many lines a sandbox's record holds, and Retention for how long.
	Kept      = 10_000
	Retention = 30 * 24 * time.Hour

	// storeInterval is the most of the record that a crash can lose.
	storeInterval = 5 * time.Second
	// freshEnough lets readers share a write, so that polling cannot multiply them.
	freshEnough   = time.Second
	pruneInterval = time.Hour
	// partsPerWrite keeps each transaction short, since wakes wait for the same writer.
	partsPerWrite = 200
	// maxUnstored bounds what waits for a store that is failing.
	maxUnstored = 200_000
)

// Recorder moves connections from the host's network to the store, and reads them back.
type Recorder struct {
	store *store.Store
	take  func() []sandbox.Connection
	log   *slog.Logger

	mu       sync.Mutex
	unstored []sandbox.Connection
	takenAt  time.Time
	failing  bool
}

// New returns a recorder of what take gives, which is all that has happened since it was last called.
func New(records *store.Store, take func() []sandbox.Connection, log *slog.Logger) *Recorder {
	return &Recorder{store: records, take: take, log: log}
}

// Run stores connections and removes old ones until ctx ends. Call Flush once the guests have stopped.
func (r *Recorder) Run(ctx context.Context) {
	var prunedAt time.Time
	wait.Every(ctx, storeInterval, func(ctx context.Context) {
		r.refresh(ctx)
		if time.Since(prunedAt) >= pruneInterval && r.store.DeleteConnections(ctx, time.Now().Add(-Retention)) == nil {
			prunedAt = time.Now()
		}
	})
}

// Flush stores everything up to now.
func (r *Recorder) Flush(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.flush(ctx)
}

// refresh only logs a failure: on a full disk, a reader is better served by an old record than by none.
func (r *Recorder) refresh(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.takenAt) < freshEnough {
		return
	}
	err := r.flush(ctx)
	if err != nil && !r.failing && ctx.Err() == nil {
		r.log.Error("connections are not being stored; the record will catch up", "error", err)
	}
	r.failing = err != nil
}

func (r *Recorder) flush(ctx context.Context) error {
	r.takenAt = time.Now()
	r.unstored = append(r.unstored[max(len(r.unstored)-maxUnstored, 0):], r.take()...)
	// One order of sandboxes also keeps two workers from waiting for each other's locks.
	slices.SortStableFunc(r.unstored, func(a, b sandbox.Connection) int {
		return cmp.Or(cmp.Compare(a.SandboxID, b.SandboxID), a.Time.Compare(b.Time))
	})
	for len(r.unstored) > 0 {
		count := min(len(r.unstored), partsPerWrite)
		if err := r.store.AddConnections(ctx, r.unstored[:count], Kept); err != nil {
			return err
		}
		r.unstored = r.unstored[count:]
	}
	r.unstored = nil
	return nil
}

// List returns a sandbox's lines as Store.Connections does. ref is an id, or the name of the team's
// newest sandbox that had it, deleted or not.
func (r *Recorder) List(ctx context.Context, ref string, after *int64, limit int) (sandboxID string, _ []sandbox.Connection, _ error) {
	actor := sandbox.ActorOf(ctx)
	account, found, err := r.store.Account(ctx, ref)
	if err == nil && !found {
		account, found, err = r.store.AccountNamed(ctx, actor.Team, ref)
	}
	if err != nil {
		return "", nil, err
	}
	if !found || !actor.Sees(account.Team) {
		return "", nil, sandbox.Errorf(sandbox.NotFound, "there never was a sandbox %.64q: `torpor usage` lists them all", ref)
	}
	r.refresh(ctx)
	lines, err := r.store.Connections(ctx, account.SandboxID, after, limit)
	return account.SandboxID, lines, err
}
