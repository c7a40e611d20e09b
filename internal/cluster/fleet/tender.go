package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/base/wait"
	"torpor/internal/cluster"
	"torpor/internal/host/capacity"
	"torpor/internal/host/cgroup"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	orphanInterval = 800 * time.Millisecond
	// abandonAfter, in leases, is how long the sandboxes of a lost worker wait for it if nobody asks for them.
	abandonAfter = 20

	parallelHandovers = 4
	reportInterval    = 5 * time.Second
)

// TenderOptions are what a Tender is made of.
type TenderOptions struct {
	Member  *cluster.Member
	Store   *store.Store
	Manager *lifecycle.Manager
	Disk    *capacity.Disk
	Memory  *capacity.Memory
	// Publish copies a sandbox to the archive now.
	Publish func(ctx context.Context, id string) error
	Log     *slog.Logger
}

// Tender does a worker's share of the cluster's chores. It is the worker's cluster.Host.
type Tender struct {
	opts  TenderOptions
	mover lifecycle.Mover
	// moved holds a token when Disown has heard of files to clear.
	moved chan struct{}
	load  guestLoad
}

// NewTender returns a tender that can be attached to the member at once, and run once the manager has started.
func NewTender(opts TenderOptions) *Tender {
	return &Tender{opts: opts, mover: opts.Manager.Mover(), moved: make(chan struct{}, 1)}
}

// Run does the chores until ctx ends.
func (t *Tender) Run(ctx context.Context) {
	ctx = sandbox.AsSystem(ctx)
	var orphans sync.WaitGroup
	defer orphans.Wait()
	orphans.Go(func() { wait.Every(ctx, orphanInterval, t.sweepOrphans) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.moved:
			t.clearMoved(ctx)
		}
	}
}

// Disown ends the guests of the sandboxes that were taken from this worker while it was away. Run
// deals with their files.
func (t *Tender) Disown(moved []store.MovedFiles) error {
	for _, one := range moved {
		if one.Newer == nil {
			continue
		}
		starting := t.mover.Revoke(*one.Newer)
		for _, group := range []string{one.Newer.Host.Cgroup, starting} {
			if group == "" {
				continue
			}
			if err := cgroup.Doom(group); err != nil {
				return err
			}
		}
	}
	if len(moved) > 0 {
		select {
		case t.moved <- struct{}{}:
		default:
		}
	}
	return nil
}

func (t *Tender) clearMoved(ctx context.Context) {
	moved, err := t.opts.Store.MovedFiles(ctx)
	for _, one := range moved {
		err = errors.Join(err, t.mover.Clear(ctx, one))
	}
	if err != nil && ctx.Err() == nil {
		t.opts.Log.Warn("cannot clear the files of sandboxes that have moved", "error", err)
	}
}

// HasCleared reports whether this worker holds no newer files of a moved sandbox that have yet to become a snapshot.
func (t *Tender) HasCleared(ctx context.Context) bool {
	moved, err := t.opts.Store.MovedFiles(ctx)
	return err == nil && !slices.ContainsFunc(moved, func(one store.MovedFiles) bool { return one.Newer != nil })
}

// sweepOrphans acts for the sandboxes that no worker looks after.
func (t *Tender) sweepOrphans(ctx context.Context) {
	member := t.opts.Member
	if member.CheckLease() != nil || member.Draining() || member.JustBack() {
		return
	}
	orphans, err := t.opts.Store.OrphanedSandboxes(ctx, time.Now(), abandonAfter*member.Lease())
	if err != nil && ctx.Err() == nil && sandbox.KindOf(err) != sandbox.Unavailable {
		t.opts.Log.Warn("cannot find the sandboxes that have no worker", "error", err)
	}
	for _, sb := range orphans {
		timerDue := !sb.RestoreAt().IsZero() && time.Until(sb.RestoreAt()) <= 0
		if !member.Inherits(sb, (sb.Interrupted || timerDue) && sb.Movable()) {
			continue
		}
		lost, err := member.Find(ctx, sb.Owner.Worker)
		abandoned := err == nil && lost.LeaseLeft < -abandonAfter*member.Lease()
		// Claiming a sandbox that is not movable loses its newest files, so its worker gets time to return.
		if sb.Movable() || abandoned {
			t.mover.ActOnClocks(ctx, sb.ID, lifecycle.ClaimMode{From: &sb.Owner, EvenEmpty: abandoned})
		}
	}
}

// HandOver hibernates and archives every sandbox of a draining worker, after which any other may
// claim it. Until patientUntil, a sandbox runs on while it serves a request or the archive is away.
func (t *Tender) HandOver(ctx context.Context, patientUntil time.Time) error {
	ctx = sandbox.AsSystem(ctx)
	for reported := time.Now(); ; {
		starting, _ := t.mover.Counts()
		ids, err := t.opts.Store.UnmovableSandboxes(ctx)
		if err == nil && len(ids)+starting == 0 {
			return nil
		}
		var work errgroup.Group
		work.SetLimit(parallelHandovers)
		for _, id := range ids {
			work.Go(func() error { return t.handOver(ctx, id, time.Now().Before(patientUntil)) })
		}
		if err = errors.Join(err, work.Wait()); err != nil && time.Since(reported) > reportInterval {
			t.opts.Log.Warn("not every sandbox could be handed over yet", "error", err)
			reported = time.Now()
		}
		if !wait.For(ctx, movePoll) {
			return fmt.Errorf("not every sandbox was handed over: %w", errors.Join(err, ctx.Err()))
		}
	}
}

func (t *Tender) handOver(ctx context.Context, id string, patient bool) error {
	// A copy of its files first leaves less to send while it stands still, and shows that the archive is there.
	if err := t.opts.Publish(ctx, id); err != nil && patient {
		return err
	}
	err := t.mover.HibernateToMove(ctx, id, patient)
	if err == nil {
		err = t.opts.Publish(ctx, id)
	}
	if err != nil && sandbox.KindOf(err) != sandbox.NotFound {
		return fmt.Errorf("sandbox %s: %w", id, err)
	}
	return nil
}
