package lifecycle

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/host/capacity"
	"torpor/internal/sandbox"
)

// Archive keeps copies of sandboxes and snapshots off the host. But for Created and RanOn, it is
// called with a sandbox's turn or a snapshot's lock held.
type Archive interface {
	// Fetch brings evicted files back, under the names in saved. If only the memory image is
	// damaged, it fetches the disk and returns the damage as lostMemory.
	Fetch(ctx context.Context, id string, saved sandbox.Saved) (lostMemory, err error)
	// FetchLayers brings the layers that this host lacks.
	FetchLayers(ctx context.Context, layers []string) error
	// Created waits a while for a new sandbox's first copy, if the loss of this host would cost the sandbox without one.
	Created(ctx context.Context, sb sandbox.Sandbox)
	// ReserveRoom is capacity.Disk.Reserve, but evicts others for as long as the bytes do not fit.
	ReserveRoom(ctx context.Context, level capacity.Level, bytes int64) (release func(), err error)
	// WillRun comes before a hibernated sandbox runs on from a revision, and may forbid that.
	WillRun(ctx context.Context, id string, revision int64) error
	// RanOn is WillRun for a paused sandbox, whose wake does not wait for it.
	RanOn(ctx context.Context, id string, revision int64)
	// Deleted comes after the record of a sandbox or snapshot is removed.
	Deleted(ctx context.Context, id string)
}

// NoArchive is the Archive of a server that has none.
type NoArchive struct{ Disk *capacity.Disk }

func (NoArchive) WillRun(context.Context, string, int64) error { return nil }
func (NoArchive) RanOn(context.Context, string, int64)         {}
func (NoArchive) FetchLayers(context.Context, []string) error  { return nil }
func (NoArchive) Created(context.Context, sandbox.Sandbox)     {}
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
	if sb.Archive.NeverCopied() && !sb.BeganEmpty() {
		return sandbox.Errorf(sandbox.Damaged, "its worker was lost before it had copied it: if that worker returns, `torpor snapshot ls` will have its files")
	}
	if err := c.m.fleet.CheckFit(ctx, sb); err != nil {
		return err
	}
	if sb.Archive.NeverCopied() {
		return c.remake(ctx, sb, start)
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

// remake gives the empty disk that it began with to a sandbox whose worker was lost before it had copied it.
func (c *controller) remake(ctx context.Context, sb sandbox.Sandbox, start time.Time) error {
	if err := errors.Join(c.m.archive.FetchLayers(ctx, sb.Image.Layers), c.m.files.Remove(sb.Saved.Disk)); err != nil {
		return err
	}
	if err := c.m.files.CreateRoot(ctx, sb.Saved.Disk, sb.Resources.DiskBytes); err != nil {
		return err
	}
	sb.Archive = sandbox.Archive{}
	event := sandbox.NewEvent(ctx, sandbox.EventArchive, sb, sb, sandbox.CauseCrash, start)
	return c.prepare(ctx, "fetch", sb, events(withDetail(event, "made again from its template")))
}

// spendCopyOfPause tells the archive, in the background, that a paused sandbox runs on from the memory that it has.
func (c *controller) spendCopyOfPause(ctx context.Context, sb sandbox.Sandbox) {
	if sb.SavedInPause {
		c.m.background.Go(func() { c.m.archive.RanOn(context.WithoutCancel(ctx), sb.ID, sb.Revision) })
	}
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
