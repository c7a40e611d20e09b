package archive

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// pollEvery is how late a change may be noticed when no event announces it.
	pollEvery = 2 * time.Second
	// fullScanEvery is the same, in a cluster, for a change to no more than an archived sleeper's record.
	fullScanEvery = 30 * time.Second
	// settleTime gathers a burst of events into one look at the records.
	settleTime     = 250 * time.Millisecond
	maxRetryDelay  = time.Minute
	parallelCopies = 4
)

// The jobs beside those of copyJob.
const (
	jobScan      = "scan records"
	jobAnswer    = "answer other servers"
	jobNotices   = "send notices"
	jobTemplates = "copy templates"
	jobVolumes   = "find volumes"
	jobEvict     = "evict"
	jobCollect   = "collect"
)

type failure struct {
	err     error
	delay   time.Duration
	retryAt time.Time
}

// Start begins copying, evicting and collecting in the background.
func (a *Archive) Start() {
	ctx, cancel := context.WithCancel(sandbox.AsSystem(context.Background()))
	a.stop = cancel
	a.started.Store(true)
	a.running.Go(func() { a.copyChanges(ctx) })
	a.running.Go(func() {
		if err := a.noteSnapshotSizes(ctx); err != nil {
			a.Log.Warn("some snapshots have no size yet, and count too little toward quotas until the next start", "error", err)
		}
	})
	a.repeat(ctx, jobAnswer, answerEvery, nil, a.answerRollCall)
	a.repeat(ctx, jobNotices, pollEvery, nil, a.whenLeading(a.sendNotices))
	a.repeat(ctx, jobTemplates, pollEvery, nil, a.whenLeading(a.copyTemplates))
	a.repeat(ctx, jobVolumes, pollEvery, nil, a.copyDueVolumes)
	a.repeat(ctx, jobEvict, pollEvery, a.copied, a.keepFree)
	if a.CollectEvery != units.Never {
		a.repeat(ctx, jobCollect, a.CollectEvery, nil, a.whenLeading(a.collect))
	}
}

// Stop ends the background work. Sync and ReserveRoom may still be called.
func (a *Archive) Stop() {
	if a.stop != nil {
		a.stop()
	}
	a.running.Wait()
}

// repeat runs a job at each interval, and also when sooner delivers.
func (a *Archive) repeat(ctx context.Context, job string, every time.Duration, sooner <-chan struct{}, work func(context.Context) error) {
	a.running.Go(func() {
		for {
			select {
			case <-time.After(every):
			case <-sooner:
			case <-ctx.Done():
				return
			}
			if a.mayTry(job) {
				a.note(ctx, job, work(ctx))
			}
		}
	})
}

func (a *Archive) copyChanges(ctx context.Context) {
	var copies errgroup.Group
	copies.SetLimit(parallelCopies)
	defer func() { _ = copies.Wait() }()
	var fullScanAt time.Time
	for wait.For(ctx, settleTime) {
		news := a.Store.NewEvents()
		scan, full := a.Store.UrgentArchiveStates, a.Cluster == nil || time.Since(fullScanAt) > fullScanEvery
		if full {
			scan, fullScanAt = a.Store.ChangedArchiveStates, time.Now()
		}
		states, err := scan(ctx)
		if a.note(ctx, jobScan, err); err == nil && full {
			a.forgetAllBut(states)
		}
		// During an outage, those that fail must not always be the same few at the front.
		rand.Shuffle(len(states), func(i, j int) { states[i], states[j] = states[j], states[i] })
		for _, state := range states {
			if !a.isDue(state) || !a.mayTry(copyJob(state.ID)) {
				continue
			}
			if unlock, _ := a.locks.try(state.ID); unlock != nil {
				copies.Go(func() error {
					defer unlock()
					a.note(ctx, copyJob(state.ID), a.copy(ctx, state.ID, a.isDueAwake))
					return nil
				})
			}
		}
		select {
		case <-news:
		case <-time.After(pollEvery):
		case <-ctx.Done():
		}
	}
}

// forgetAllBut drops what is known of the records that need no copy here, as after a move.
func (a *Archive) forgetAllBut(states []store.ArchiveState) {
	ids := map[string]bool{}
	for _, state := range states {
		ids[copyJob(state.ID)] = true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.wokeAt, func(_ string, at time.Time) bool { return time.Since(at) > a.Every })
	maps.DeleteFunc(a.failures, func(job string, _ failure) bool { return strings.HasPrefix(job, copyJob("")) && !ids[job] })
}

func copyJob(id string) string { return "copy of " + id }

// isDue holds back only the sandboxes that are awake.
func (a *Archive) isDue(state store.ArchiveState) bool {
	r, err := parseRecord(state)
	if err != nil || !r.facts().live {
		return state.Seen != state.Record
	}
	return a.isDueAwake(*r.Sandbox)
}

func (a *Archive) isDueAwake(sb sandbox.Sandbox) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.Cluster != nil && sb.Archive.At.IsZero() && time.Since(sb.CreatedAt) >= firstCopyAfter {
		return true
	}
	return a.Every != units.Never && min(time.Since(sb.CreatedAt), time.Since(sb.Archive.At), time.Since(a.wokeAt[sb.ID])) >= a.Every
}

// noteWake starts a sandbox's interval afresh, unless it has work from before that is not copied.
func (a *Archive) noteWake(state store.ArchiveState) {
	if r, err := parseRecord(state); err == nil && r.Sandbox != nil && r.Sandbox.Movable() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.wokeAt[state.ID] = time.Now()
	}
}

func (a *Archive) copyInTurn(ctx context.Context, id string) error {
	unlock, err := a.locks.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	always := func(sandbox.Sandbox) bool { return true }
	if err = a.copy(ctx, id, always); errors.Is(err, store.ErrCollected) {
		err = a.copy(ctx, id, always)
	}
	a.note(ctx, copyJob(id), err)
	if err != nil {
		return fmt.Errorf("copy %s: %w", id, err)
	}
	return nil
}

// Sync returns once the archive has everything of this host as it was at the call, awake sandboxes included.
func (a *Archive) Sync(ctx context.Context) error {
	ctx = sandbox.AsSystem(ctx)
	limited, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	err := a.checkOwner(limited)
	if err == nil {
		err = a.sendNotices(ctx)
	}
	if err == nil {
		err = a.copyAll(ctx)
	}
	if err != nil && sandbox.KindOf(err) == sandbox.Internal {
		return sandbox.Errorf(sandbox.Unavailable, "the archive is not up to date: %v", err)
	}
	return err
}

func (a *Archive) copyAll(ctx context.Context) error {
	states, err := a.Store.ChangedArchiveStates(ctx)
	if err != nil {
		return err
	}
	volumes, err := a.Store.LocalVolumes(ctx, "")
	if err != nil {
		return err
	}
	var copies errgroup.Group // one failure does not stop the others
	copies.SetLimit(parallelCopies)
	copies.Go(func() error { return a.copyVolumes(ctx, volumes) })
	for _, state := range states {
		copies.Go(func() error { return a.copyInTurn(ctx, state.ID) })
	}
	copies.Go(func() error { return a.copyTemplates(ctx) })
	return copies.Wait()
}

// note records how a job ended. Each failure in a row doubles the wait for the next try.
func (a *Archive) note(ctx context.Context, job string, err error) {
	if ctx.Err() != nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	last, wasFailing := a.failures[job]
	if err == nil {
		delete(a.failures, job)
		if wasFailing {
			a.Log.Info("an archive job succeeded after failing", "job", job)
		}
		return
	}
	if !wasFailing {
		a.Log.Error("an archive job failed", "job", job, "error", err)
	}
	delay := min(max(2*last.delay, time.Second), maxRetryDelay)
	a.failures[job] = failure{err: err, delay: delay, retryAt: time.Now().Add(delay)}
}

func (a *Archive) mayTry(job string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return time.Now().After(a.failures[job].retryAt)
}

func (a *Archive) isFailing(job string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.failures[job].err != nil
}
