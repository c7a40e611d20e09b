package replicate

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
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
	parallelCopies = 4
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

func (r *Replicator) copyChanges(ctx context.Context) {
	var copies errgroup.Group
	copies.SetLimit(parallelCopies)
	defer func() { _ = copies.Wait() }()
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
			if !r.isDue(state) || !r.vault.Jobs.MayTry(archive.CopyJob(state.ID)) {
				continue
			}
			if unlock, err := r.locks.LockIf(ctx, state.ID, refuseIfLocked); err == nil {
				copies.Go(func() error {
					defer unlock()
					r.vault.Jobs.Note(ctx, archive.CopyJob(state.ID), r.copy(ctx, state.ID, r.isDueAwake))
					return nil
				})
			}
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
		ids[archive.CopyJob(state.ID)] = true
	}
	r.vault.ForgetOldWakes()
	r.vault.Jobs.ForgetIf(func(job string) bool { return strings.HasPrefix(job, archive.CopyJob("")) && !ids[job] })
}

// isDue reports whether to copy a record now. Only awake sandboxes wait for an interval.
func (r *Replicator) isDue(state store.ArchiveState) bool {
	rec, err := archive.ParseRecord(state)
	if err != nil || !rec.Facts().Live {
		return state.Seen != state.Record
	}
	return r.isDueAwake(*rec.Sandbox)
}

func (r *Replicator) isDueAwake(sb sandbox.Sandbox) bool {
	if r.vault.Protocol.IsFirstCopyDue(sb) {
		return true
	}
	return r.Every != units.Never && min(time.Since(sb.CreatedAt), time.Since(sb.Archive.At), time.Since(r.vault.WokeAt(sb.ID))) >= r.Every
}

// Publish copies a sandbox or snapshot now, if it is this worker's. The caller must not have its turn.
func (r *Replicator) Publish(ctx context.Context, id string) error {
	unlock, err := r.locks.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	always := func(sandbox.Sandbox) bool { return true }
	if err = r.copy(ctx, id, always); errors.Is(err, store.ErrCollected) {
		err = r.copy(ctx, id, always)
	}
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
		copies.Go(func() error { return r.Publish(ctx, state.ID) })
	}
	copies.Go(func() error { return r.copyTemplates(ctx) })
	return copies.Wait()
}
