// Package fleet is what a cluster adds to one host's lifecycle.
//
// Fleet answers lifecycle's questions: where a request should go, where a sandbox should start, and
// whether this worker may take one. Tender calls lifecycle: it looks after sandboxes that have no
// worker, clears up after those that have moved, and hands all over when the worker stops.
package fleet

import (
	"context"
	"errors"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/cluster"
	"torpor/internal/cluster/detour"
	"torpor/internal/cluster/peer"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// movePoll is how often a caller that waits for a sandbox looks at what other workers have done.
	movePoll = 250 * time.Millisecond
	// archiveTimeout is how long another worker is given to archive a snapshot that it has just taken.
	archiveTimeout = 10 * time.Minute
)

// Archive is where a lost worker's sandboxes come from.
type Archive interface {
	// Copied returns the record that the archive's copy of a sandbox was made with.
	Copied(ctx context.Context, id string) (sandbox.Sandbox, error)
}

// Fleet is the lifecycle.Fleet of a worker. That interface documents its methods.
type Fleet struct {
	member  *cluster.Member
	peers   *peer.Peers
	store   *store.Store
	archive Archive
	publish func(ctx context.Context, id string) error
}

// New returns the fleet of a worker that has joined its cluster. publish is as in TenderOptions.
func New(member *cluster.Member, peers *peer.Peers, records *store.Store, archive Archive, publish func(context.Context, string) error) *Fleet {
	return &Fleet{member: member, peers: peers, store: records, archive: archive, publish: publish}
}

func (f *Fleet) Self() sandbox.Owner            { return f.member.Owner() }
func (f *Fleet) CheckLease() error              { return f.member.CheckLease() }
func (f *Fleet) AwaitLease(ctx context.Context) { f.member.AwaitLease(ctx) }
func (f *Fleet) Leaving() <-chan struct{}       { return f.member.Leaving() }
func (f *Fleet) NoteEffect(ctx context.Context) { detour.Of(ctx).Settle() }

// elsewhere says that another worker must do what was asked of a sandbox.
type elsewhere struct{ worker, id string }

func (e *elsewhere) Error() string { return sandbox.ErrMoved.Error() }
func (e *elsewhere) Unwrap() error { return sandbox.ErrMoved }

var errAwaitingCopy = sandbox.Errorf(sandbox.Unavailable, "the sandbox must move to another worker, and the archive does not have it yet: try again shortly")

func (f *Fleet) IsTransient(err error) bool {
	return errors.Is(err, sandbox.ErrMoved) || errors.Is(err, store.ErrLeaseHeld) || errors.Is(err, cluster.ErrNoneReady) || errors.Is(err, errAwaitingCopy)
}

func (f *Fleet) Reroute(ctx context.Context, err error) error {
	route := detour.Of(ctx)
	if other, ok := errors.AsType[*elsewhere](err); (ok && route.To(other.worker)) || (!ok && f.IsTransient(err) && route.Wait()) {
		return detour.ErrTaken
	}
	return err
}

func (f *Fleet) Redirect(ctx context.Context, sb sandbox.Sandbox) error {
	route := detour.Of(ctx)
	if !route.Open() {
		return nil
	}
	worker, err := f.member.Keeper(ctx, sb, route.From)
	if err == nil && worker != "" && worker != f.member.ID() && route.To(worker) {
		return detour.ErrTaken
	}
	return err
}

func (f *Fleet) PlaceNew(ctx context.Context, sb sandbox.Sandbox) error {
	if sb.Hidden {
		return nil
	}
	if err := f.member.CheckLease(); err != nil {
		return err
	}
	if detour.Of(ctx).Sender() != "" && f.member.Takes(sb) {
		return nil
	}
	return f.place(ctx, sb)
}

func (f *Fleet) PlaceWake(ctx context.Context, sb sandbox.Sandbox) error {
	switch {
	case sb.Hidden || f.member.Takes(sb):
		return nil
	case !f.member.Draining() && f.member.Fits(sb) && !detour.Of(ctx).Open():
		return nil // The request can no longer be sent elsewhere, so it waits for room here.
	}
	err := f.place(ctx, sb)
	if _, moves := errors.AsType[*elsewhere](err); moves && !sb.Movable() {
		return errAwaitingCopy
	}
	return err
}

func (f *Fleet) CheckFit(ctx context.Context, sb sandbox.Sandbox) error {
	if f.member.Fits(sb) {
		return nil
	}
	return f.place(ctx, sb)
}

func (f *Fleet) place(ctx context.Context, sb sandbox.Sandbox) error {
	worker, err := f.member.Place(ctx, sb)
	if err == nil && worker != f.member.ID() {
		return &elsewhere{worker, sb.ID}
	}
	return f.member.Refuse(ctx, err)
}

func (f *Fleet) Full(ctx context.Context) error {
	if detour.Of(ctx).Wait() { // Placement will now see that this worker is full.
		return detour.ErrTaken
	}
	return f.member.Refuse(ctx, cluster.Full(f.Self().Pool))
}

// AcquireElsewhere serves the requests that cannot start afresh at another worker, such as a stream
// whose sandbox has moved. It reaches the guest through its new owner.
func (f *Fleet) AcquireElsewhere(ctx context.Context, err error, retry func() (*lifecycle.Pin, error), busy func(string) lifecycle.BusyFunc) (*lifecycle.Pin, error) {
	var pin *lifecycle.Pin
	for began := time.Now(); err != nil; pin, err = retry() {
		if err = f.Reroute(ctx, err); !f.IsTransient(err) {
			return nil, err
		}
		if other, ok := errors.AsType[*elsewhere](err); ok {
			if pin, err = f.peers.Acquire(ctx, other.worker, other.id, busy(other.id)); !f.IsTransient(err) {
				return pin, err
			}
		}
		// A request that could still take a detour gets here only when it has waited too long, so it fails.
		if detour.Of(ctx).Open() || time.Since(began) > f.member.Patience() || !wait.For(ctx, movePoll) {
			return nil, err
		}
	}
	f.NoteEffect(ctx)
	return pin, nil
}

func (f *Fleet) ObserveElsewhere(ctx context.Context, sb sandbox.Sandbox, boots int, busy lifecycle.BusyFunc) (guest *lifecycle.Guest, reread <-chan time.Time) {
	if sb.Owner.Worker != f.member.ID() && sb.State.Live() {
		guest, _ = f.peers.Observe(ctx, sb.Owner.Worker, sb.ID, boots, busy) // The record will say what is wrong.
	}
	return guest, time.After(2 * movePoll)
}

func (f *Fleet) AwaitArchived(ctx context.Context, snap sandbox.Snapshot) error {
	for began := time.Now(); snap.Archive.At.IsZero(); {
		owner, err := f.member.Find(ctx, snap.Owner.Worker)
		if err != nil {
			return err
		}
		if !owner.Live() || time.Since(began) > archiveTimeout || !wait.For(ctx, movePoll) {
			return sandbox.Errorf(sandbox.Unavailable, "snapshot %s is only on worker %s, which has not archived it: try again when it has", snap.ID, snap.Owner.Name)
		}
		current, found, err := f.store.Snapshot(ctx, "", snap.ID)
		if err != nil {
			return err
		} else if !found {
			return sandbox.SnapshotNotFound(snap.ID)
		}
		snap = current
	}
	return nil
}
