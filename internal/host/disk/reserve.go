package disk

import (
	"context"
	"sync"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
)

// The reserve is a tenth of the host's disk, within these bounds.
const (
	minReserve = 256 * units.MiB
	maxReserve = 4 * units.GiB
)

const claimRetryInterval = 20 * time.Millisecond

// Level is how much must stay free for something to go on, in quarters of the reserve.
type Level int64

// The levels, in the order in which a filling disk passes them.
const (
	// ForNewData covers creates, snapshots, volumes, templates and uploads. They stop well before
	// any sandbox is paused.
	ForNewData Level = 6
	// ForResumingWriters lies above ForWriters, so that a writer is not paused again at once.
	ForResumingWriters Level = 5
	// ForWriters covers the guests that write, and fetches from the archive.
	ForWriters Level = 4
	// ForHibernating covers the memory image of a guest that goes to sleep.
	ForHibernating Level = 2
	// ForRunning covers every guest.
	ForRunning Level = 1
)

// Room is one reading of the host's disk.
type Room struct {
	// Free leaves out what guests have written and the kernel has not yet flushed.
	Free, Total, Reserve int64
}

// Lacks returns how much must be freed to reach a level.
func (r Room) Lacks(level Level) int64 { return max(0, r.Reserve/4*int64(level)-r.Free) }

// Check returns an error that says how much to free, unless the level is reached.
func (r Room) Check(level Level) error {
	missing := r.Lacks(level)
	if missing == 0 {
		return nil
	}
	return sandbox.Errorf(sandbox.NoSpace, "the host's disk is nearly full: free %s there, or delete sandboxes, snapshots, volumes or templates",
		units.FormatSize(max(missing, units.MiB)))
}

// Reserve is the free space that every writer to the data directory must leave. Images are sparse,
// and a write that fails beneath a mounted one damages it, so the host's disk must never fill.
type Reserve struct {
	store     *Store
	unflushed func() int64

	mu sync.Mutex
	// claimed is the size of the writes that are under way.
	claimed int64
}

// NewReserve takes a function that returns how much guests have written and not yet flushed.
func NewReserve(store *Store, unflushed func() int64) *Reserve {
	return &Reserve{store: store, unflushed: unflushed}
}

// Room takes a disk that cannot be measured to have room, so that its own errors reach the user.
func (r *Reserve) Room() Room {
	space, err := r.store.Space()
	if err != nil {
		return Room{Free: 1 << 60}
	}
	return Room{Free: space.Free - r.unflushed(), Total: space.Total, Reserve: min(maxReserve, max(minReserve, space.Total/10))}
}

// Claim sets room aside for a write that leaves the disk at or above a level. Call release once the
// bytes are flushed, and before the next claim. If only others' claims are in the way, Claim waits,
// since what those have written so far is counted twice.
func (r *Reserve) Claim(ctx context.Context, level Level, bytes int64) (release func(), err error) {
	for {
		claimed, err := r.tryClaim(level, bytes)
		if err != nil {
			return nil, err
		}
		if claimed {
			return sync.OnceFunc(func() {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.claimed -= bytes
			}), nil
		}
		if !wait.For(ctx, claimRetryInterval) {
			return nil, context.Cause(ctx)
		}
	}
}

func (r *Reserve) tryClaim(level Level, bytes int64) (claimed bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	room := r.Room()
	room.Free -= bytes
	if err := room.Check(level); err != nil {
		return false, err
	}
	room.Free -= r.claimed
	if room.Lacks(level) > 0 {
		return false, nil
	}
	r.claimed += bytes
	return true, nil
}

// Check is Claim for a write that shows in the host's free space as soon as it is made.
func (r *Reserve) Check(ctx context.Context, level Level, bytes int64) error {
	release, err := r.Claim(ctx, level, bytes)
	if err == nil {
		release()
	}
	return err
}
