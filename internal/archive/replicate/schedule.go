package replicate

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/archive"
	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// pollInterval is how late a change may be noticed when no event announces it.
	pollInterval = 2 * time.Second
	// gatherInterval gathers a burst of events into one look at the records.
	gatherInterval = 250 * time.Millisecond
	// pauseCopyAfter is how long a pause must last for its memory to be copied. Most are over sooner.
	pauseCopyAfter = 10 * time.Second

	parallelCopies     = 4
	parallelFileCopies = 16
)

// The jobs beside those of CopyJob.
const (
	jobScan      = "scan records"
	jobAnswer    = "answer other servers"
	jobNotices   = "send notices"
	jobTemplates = "copy templates"
	jobVolumes   = "find volumes"
	jobEvict     = "evict"
	jobCollect   = "collect"
)

// lane runs a few copies at once, in the order in which they came.
type lane struct {
	slots chan struct{}
	// queued has the ids whose periodic copies are waiting or running.
	queued sync.Map
}

func (l *lane) run(ctx context.Context, work func()) {
	select {
	case l.slots <- struct{}{}:
		defer func() { <-l.slots }()
		work()
	case <-ctx.Done():
	}
}

func (r *Replicator) copyChanges(ctx context.Context) {
	var fullScanAt time.Time
	for wait.For(ctx, gatherInterval) {
		news := r.Store.NewEvents()
		scan, full := r.Store.UrgentArchiveStates, time.Since(fullScanAt) >= r.vault.Protocol.FullScanInterval()
		if full {
			scan, fullScanAt = r.Store.ChangedArchiveStates, time.Now()
		}
		states, err := scan(ctx)
		r.vault.Jobs.Note(ctx, jobScan, err)
		if err == nil && full {
			r.forgetAllBut(states)
		}
		// During an outage, the same few failing copies must not always go first.
		rand.Shuffle(len(states), func(i, j int) { states[i], states[j] = states[j], states[i] })
		for _, state := range states {
			r.queueIfDue(ctx, state)
		}
		select {
		case <-news:
		case <-time.After(pollInterval):
		case <-ctx.Done():
		}
	}
}

func refuseIfLocked(ahead int) error {
	if ahead > 0 {
		return errors.New("it is being copied or evicted")
	}
	return nil
}

// forgetAllBut drops what is known of the records that need no copy here, as after a move.
func (r *Replicator) forgetAllBut(states []store.ArchiveState) {
	ids := map[string]bool{}
	for _, state := range states {
		ids[state.ID] = true
	}
	r.vault.ForgetOldWakes()
	r.vault.Jobs.ForgetIf(func(job string) bool {
		id, isCopy := strings.CutPrefix(job, archive.CopyJob(""))
		return isCopy && !ids[id]
	})
	var spentBefore time.Time
	if r.CollectEvery != units.Never {
		spentBefore = time.Now().Add(-r.CollectEvery)
	}
	r.awake.prune(func(id string) bool { return ids[id] }, spentBefore)
}

// queueIfDue begins whichever copy of a record is due. Only awake sandboxes wait for an interval.
func (r *Replicator) queueIfDue(ctx context.Context, state store.ArchiveState) {
	rec, err := archive.ParseRecord(state)
	known, live := r.awake.get(state.ID), err == nil && rec.Facts().Live
	if known.abandon != nil && (!live || !rec.Sandbox.StateSince.Equal(known.copyingPause)) {
		known.abandon() // That memory is outdated, and the next copy must not wait for it.
	}
	if !r.vault.Jobs.MayTry(archive.CopyJob(state.ID)) {
		return
	}
	if !live {
		if state.Seen != state.Record {
			r.queue(ctx, &r.memoryLane, state.ID, func() error { return r.copy(ctx, state.ID, onlySleepers) })
		}
		return
	}
	sb := *rec.Sandbox
	if r.areFilesDue(sb, known) {
		r.queue(ctx, &r.filesLane, sb.ID, func() error {
			err := r.copy(ctx, sb.ID, liveFiles)
			if err == nil && sb.State == sandbox.Paused {
				_ = r.copyMountedVolumes(ctx, sb.Mounts) // A failure is noted under the volume's own job.
			}
			return err
		})
	}
	if r.isMemoryDue(sb, known) {
		r.queue(ctx, &r.memoryLane, sb.ID, func() error { return r.copyPause(ctx, sb) })
	}
}

func (r *Replicator) queue(ctx context.Context, l *lane, id string, work func() error) {
	if _, queued := l.queued.Swap(id, true); queued {
		return
	}
	r.running.Go(func() {
		defer l.queued.Delete(id)
		l.run(ctx, func() {
			if unlock, err := r.locks.LockIf(ctx, id, refuseIfLocked); err == nil {
				defer unlock()
				r.vault.Jobs.Note(ctx, archive.CopyJob(id), work())
			}
		})
	})
}

func (r *Replicator) areFilesDue(sb sandbox.Sandbox, known awake) bool {
	if r.vault.IsFirstCopyDue(sb) {
		return true
	}
	checkedAt := slices.MaxFunc([]time.Time{sb.CreatedAt, sb.Archive.At, r.vault.WokeAt(sb.ID), known.checkedAt}, time.Time.Compare)
	justPaused := sb.State == sandbox.Paused && sb.StateSince.After(checkedAt)
	return r.Every != units.Never && (justPaused || time.Since(checkedAt) >= r.Every)
}

// isMemoryDue waits for the files to stay as they are, too, since a paused sandbox's timers may write.
func (r *Replicator) isMemoryDue(sb sandbox.Sandbox, known awake) bool {
	return r.Every != units.Never && sb.NeedsCopyOfPause() && !known.unsavedPause.Equal(sb.StateSince) &&
		time.Since(sandbox.Latest(sb.StateSince, sb.Archive.At)) >= min(r.Every, pauseCopyAfter)
}

// copyPause copies a paused sandbox with its memory, unless queueIfDue sees that pause end first.
func (r *Replicator) copyPause(ctx context.Context, sb sandbox.Sandbox) error {
	inPause, abandon := context.WithCancel(ctx)
	defer abandon()
	r.awake.update(sb.ID, func(a *awake) { a.copyingPause, a.abandon = sb.StateSince, abandon })
	defer r.awake.update(sb.ID, func(a *awake) { a.abandon = nil })
	if err := r.copy(inPause, sb.ID, pausedMemory); inPause.Err() == nil {
		return err
	}
	return nil
}

// copyNew begins a new sandbox's first copy, and returns a channel that is closed once there is no more to wait for.
func (r *Replicator) copyNew(ctx context.Context, id string) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if !r.copiesFail.Load() {
			r.filesLane.run(ctx, func() { _ = r.Publish(ctx, id) }) // A failure is reported, and tried again, like any other.
		}
	}()
	return done
}

// Publish copies a sandbox or snapshot now, if it is this worker's. Of a live sandbox it copies only the
// files. The caller must not have its turn.
func (r *Replicator) Publish(ctx context.Context, id string) error {
	return r.publish(ctx, id, liveFiles)
}

func (r *Replicator) publish(ctx context.Context, id string, extent reach) error {
	unlock, err := r.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	err = r.copy(ctx, id, extent)
	r.vault.Jobs.Note(ctx, archive.CopyJob(id), err)
	if err != nil {
		return fmt.Errorf("copy %s: %w", id, err)
	}
	return nil
}

// Sync returns once the archive has everything of this host as it was at the call, awake sandboxes included.
func (r *Replicator) Sync(ctx context.Context) error {
	ctx = sandbox.AsSystem(ctx)
	limited, cancel := context.WithTimeout(ctx, archive.ConnectTimeout)
	defer cancel()
	err := r.vault.CheckWriter(limited)
	if err == nil {
		err = r.sendNotices(ctx)
	}
	if err == nil {
		err = r.copyAll(ctx)
	}
	if err != nil && sandbox.KindOf(err) == sandbox.Internal {
		return sandbox.Errorf(sandbox.Unavailable, "the archive is not up to date: %v", err)
	}
	return err
}

// sendNotices sends the small changes: wakes, deletes and settings.
func (r *Replicator) sendNotices(ctx context.Context) error {
	if err := r.vault.ResendNotices(ctx); err != nil {
		return err
	}
	return r.copySettings(ctx)
}

func (r *Replicator) copyAll(ctx context.Context) error {
	states, err := r.Store.ChangedArchiveStates(ctx)
	if err != nil {
		return err
	}
	volumes, err := r.Store.LocalVolumes(ctx, "")
	if err != nil {
		return err
	}
	var copies errgroup.Group // One failure does not stop the others.
	copies.SetLimit(parallelCopies)
	copies.Go(func() error { return r.copyVolumes(ctx, volumes) })
	for _, state := range states {
		copies.Go(func() error { return r.publish(ctx, state.ID, pausedMemory) })
	}
	copies.Go(func() error { return r.copyTemplates(ctx) })
	return copies.Wait()
}
