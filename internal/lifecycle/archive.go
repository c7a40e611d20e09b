package lifecycle

import (
	"context"
	"sync/atomic"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/host/capacity"
	"torpor/internal/sandbox"
)

// Archive keeps copies of sandboxes and snapshots off the host. It is called with a sandbox's turn
// or a snapshot's lock held.
type Archive interface {
	// Fetch brings evicted files back, under the names in saved. If only the memory image is
	// damaged, it fetches the disk and returns the damage as lostMemory.
	Fetch(ctx context.Context, id string, saved sandbox.Saved) (lostMemory, err error)
	// ReserveRoom is capacity.Disk.Reserve, but evicts others for as long as the bytes do not fit.
	ReserveRoom(ctx context.Context, level capacity.Level, bytes int64) (release func(), err error)
	// WillRun comes before a hibernated sandbox runs on from a revision, and may forbid that.
	WillRun(ctx context.Context, id string, revision int64) error
	// Deleted comes after the record of a sandbox or snapshot is removed.
	Deleted(ctx context.Context, id string)
}

// NoArchive is the Archive of a server that has none.
type NoArchive struct{ Disk *capacity.Disk }

func (NoArchive) WillRun(context.Context, string, int64) error { return nil }
func (NoArchive) Deleted(context.Context, string)              {}

func (NoArchive) Fetch(context.Context, string, sandbox.Saved) (lostMemory, err error) {
	return nil, sandbox.Errorf(sandbox.Unavailable, "its files are only in the archive: start the server with the same --archive")
}

func (a NoArchive) ReserveRoom(ctx context.Context, level capacity.Level, bytes int64) (release func(), err error) {
	return a.Disk.Reserve(ctx, level, bytes)
}

// ensureLocal fetches the sandbox's files if they were evicted.
func (c *controller) ensureLocal(ctx context.Context) error {
	start, sb := time.Now(), c.current()
	if !sb.Archive.Evicted {
		return nil
	}
	if sb.Archive.NeverCopied() {
		return sandbox.Errorf(sandbox.Damaged, "its worker was lost before it had copied it: if that worker returns, `torpor snapshot ls` will have its files")
	}
	if err := c.m.fleet.CheckFit(ctx, sb); err != nil {
		return err
	}
	lostMemory, err := c.m.archive.Fetch(ctx, sb.ID, sb.Saved)
	if err != nil {
		return err
	}
	sb.Archive.Evicted, sb.Archive.Files = false, sb.FilesID()
	commit := events(withDetail(sandbox.NewEvent(ctx, sandbox.EventArchive, sb, sb, sandbox.CauseRequest, start), "fetched its files"))
	if lostMemory != nil {
		sb.Saved, sb.MemoryLostAt = sandbox.Saved{Disk: sb.Saved.Disk}, time.Now()
		commit.Events = append(commit.Events, withDetail(sandbox.NewEvent(ctx, sandbox.EventMemoryLost, sb, sb, sandbox.CauseCrash, start), c.explain(lostMemory)))
	}
	return c.prepare(ctx, "fetch", sb, commit)
}

// saveCounts counts the hibernations that have been given room on the disk, and those whose turn has
// ended since, so that their sandboxes can be evicted.
type saveCounts struct{ begun, ended atomic.Int64 }

// reserveRoomToHibernate sets room aside for a memory image. At a shutdown a refusal costs the guest
// its memory, so it then waits for the other hibernations too: each can be evicted once it is over.
func (c *controller) reserveRoomToHibernate(ctx context.Context, mach Machine) (release func(), err error) {
	m, saves := c.m, &c.m.saves
	for {
		ended := saves.ended.Load()
		releaseRoom, err := m.archive.ReserveRoom(ctx, capacity.ForHibernating, mach.ImageBytes())
		if err == nil {
			saves.begun.Add(1)
			c.savesInTurn++
			return releaseRoom, nil
		}
		// The short wait lets a hibernation that has only just been given room be counted.
		if sandbox.KindOf(err) != sandbox.NoSpace || m.life.Err() == nil || !wait.For(ctx, minSpaceInterval) || saves.begun.Load() == ended {
			return nil, err
		}
		for saves.ended.Load() == ended {
			if !wait.For(ctx, minSpaceInterval) {
				return nil, err
			}
		}
	}
}

// inTransition reports whether the turn is taken, other than by the archive.
func (c *controller) inTransition() bool { return len(c.turn) > 0 && !c.archiving.Load() }
