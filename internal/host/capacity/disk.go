// Package capacity decides whether the host has the disk, memory and CPUs for something more.
package capacity

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/host/disk"
	"torpor/internal/sandbox"
)

// The reserve is a tenth of the host's disk, within these bounds.
const (
	minReserve = 256 * units.MiB
	maxReserve = 4 * units.GiB
)

const reserveRetryInterval = 20 * time.Millisecond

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
	// Kept is the free space that is left for others, which Free leaves out too.
	Kept int64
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

// Disk keeps the reserve: the free space that every writer to the data directory must leave. Images are sparse,
// and a write that fails beneath a mounted one damages it, so the host's disk must never fill.
type Disk struct {
	store     Measurer
	unflushed func() int64
	// keptPercent is the share of the disk that is left free for others.
	keptPercent int64
	// Shed, unless it is nil, removes caches when the disk is short. It reports whether there were any.
	Shed func() bool

	// short lasts from when writers are paused until they are resumed.
	short atomic.Bool

	mu sync.Mutex
	// reserved is the size of the writes that are under way.
	reserved int64
}

// Measurer is the store of disk images.
type Measurer interface {
	Space() (disk.Space, error)
}

// NewDisk takes a function that returns how much guests have written and not yet flushed.
func NewDisk(store Measurer, unflushed func() int64) *Disk {
	return &Disk{store: store, unflushed: unflushed}
}

// KeepFree makes every level lie above a share of the disk, such as that below which kubelet evicts pods.
// It must come before any other call.
func (d *Disk) KeepFree(percent int) { d.keptPercent = int64(percent) }

// Room takes a disk that cannot be measured to have room, so that its own errors reach the user.
func (d *Disk) Room() Room {
	space, err := d.store.Space()
	if err != nil {
		return Room{Free: 1 << 60}
	}
	kept := space.Total * d.keptPercent / 100
	return Room{Free: space.Free - kept - d.unflushed(), Total: space.Total, Kept: kept, Reserve: min(maxReserve, max(minReserve, space.Total/10))}
}

// roomFor measures the disk as it would be after a write, once caches have made way for that.
func (d *Disk) roomFor(level Level, bytes int64) Room {
	room := d.Room()
	if room.Free -= bytes; room.Lacks(level) > 0 && d.Shed != nil && d.Shed() {
		room = d.Room()
		room.Free -= bytes
	}
	return room
}

// Reserve sets room aside for a write that leaves the disk at or above a level. Call release once the
// bytes are flushed, and before the next reservation. If only others' reservations are in the way, Reserve waits,
// since what those have written so far is counted twice.
func (d *Disk) Reserve(ctx context.Context, level Level, bytes int64) (release func(), err error) {
	for {
		reserved, err := d.tryReserve(level, bytes)
		if err != nil {
			return nil, err
		}
		if reserved {
			return d.releaser(bytes), nil
		}
		if !wait.For(ctx, reserveRetryInterval) {
			return nil, context.Cause(ctx)
		}
	}
}

// TryReserve is Reserve for a write that can be left out. It neither waits nor removes caches.
func (d *Disk) TryReserve(level Level, bytes int64) (release func(), ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	room := d.Room()
	if room.Free -= bytes + d.reserved; room.Lacks(level) > 0 {
		return nil, false
	}
	d.reserved += bytes
	return d.releaser(bytes), true
}

func (d *Disk) releaser(bytes int64) func() {
	return sync.OnceFunc(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.reserved -= bytes
	})
}

func (d *Disk) tryReserve(level Level, bytes int64) (reserved bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	room := d.roomFor(level, bytes)
	if err := room.Check(level); err != nil {
		return false, err
	}
	room.Free -= d.reserved
	if room.Lacks(level) > 0 {
		return false, nil
	}
	d.reserved += bytes
	return true, nil
}

// Check is Reserve for a write that shows in the host's free space as soon as it is made.
func (d *Disk) Check(ctx context.Context, level Level, bytes int64) error {
	release, err := d.Reserve(ctx, level, bytes)
	if err == nil {
		release()
	}
	return err
}

// Short reports whether guests that write are being kept paused, as of the last Update.
func (d *Disk) Short() bool { return d.short.Load() }

// Update measures the disk, and reports whether that changed Short.
func (d *Disk) Update() (room Room, changed bool) {
	room = d.roomFor(ForNewData, 0)
	short := room.Lacks(ForWriters) > 0 || (d.Short() && room.Lacks(ForResumingWriters) > 0)
	return room, d.short.Swap(short) != short
}
