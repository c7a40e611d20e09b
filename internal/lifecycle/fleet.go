package lifecycle

import (
	"context"
	"errors"
	"time"

	"torpor/internal/sandbox"
)

// Fleet is all that one host needs to know of other hosts. Solo is the fleet of one machine, and
// package cluster/fleet has that of a worker. Where a method says that work belongs elsewhere, it
// does so with an error, which the caller returns through Reroute.
type Fleet interface {
	// Self is the owner that this host's new records name.
	Self() sandbox.Owner
	// CheckLease returns an error while this host may not run guests. AwaitLease waits for that to pass.
	CheckLease() error
	AwaitLease(ctx context.Context)
	// Leaving is closed when this host begins to hand its sandboxes over.
	Leaving() <-chan struct{}

	// Redirect sends a request to the host that serves a sandbox which has no guest here.
	Redirect(ctx context.Context, sb sandbox.Sandbox) error
	// NoteEffect says that a request has changed something, so that no other host may repeat it.
	NoteEffect(ctx context.Context)
	// Reroute starts a request afresh, if err says that it could succeed elsewhere or later.
	// It returns the error that the request must end with.
	Reroute(ctx context.Context, err error) error
	// IsTransient reports whether an error passes once a move has ended.
	IsTransient(err error) bool

	// PlaceNew and PlaceWake return nil if a new or a hibernated sandbox is to start on this host.
	PlaceNew(ctx context.Context, sb sandbox.Sandbox) error
	PlaceWake(ctx context.Context, sb sandbox.Sandbox) error
	// CheckFit returns nil if a sandbox's files may come to this host, whether or not it has room.
	CheckFit(ctx context.Context, sb sandbox.Sandbox) error
	// Full returns the error for a start that would pass Options.MaxGuests.
	Full(ctx context.Context) error
	// Claim takes a sandbox from its owner, and returns its record as stored.
	Claim(ctx context.Context, sb sandbox.Sandbox, mode ClaimMode) (sandbox.Sandbox, error)

	// Suits reports whether this host may hold a sandbox. CheckMove returns nil if it may, or
	// if another could start it now.
	Suits(sb sandbox.Sandbox) bool
	CheckMove(ctx context.Context, sb sandbox.Sandbox) error
	// Publish copies a sandbox to where other hosts can fetch it. The caller must not have its turn.
	Publish(ctx context.Context, id string) error
	// Give makes a movable sandbox the best host's, and returns its record as stored.
	Give(ctx context.Context, sb sandbox.Sandbox) (sandbox.Sandbox, error)

	// AcquireElsewhere follows a sandbox that could not be pinned here because of err. It may call
	// retry, and asks busy about this host's waiters.
	AcquireElsewhere(ctx context.Context, err error, retry func() (*Pin, error), busy func(id string) BusyFunc) (*Pin, error)
	// ObserveElsewhere returns another host's guest of a sandbox, if one has it. Otherwise reread
	// says when the record should be read again.
	ObserveElsewhere(ctx context.Context, sb sandbox.Sandbox, boots int, busy BusyFunc) (guest *Guest, reread <-chan time.Time)
	// AwaitArchived waits until another host's snapshot can be fetched.
	AwaitArchived(ctx context.Context, snap sandbox.Snapshot) error
}

// ClaimMode says how far a transition may go to take a sandbox from another host.
type ClaimMode struct {
	// From, if set, means that this host was chosen already, to take the sandbox from that owner alone.
	From *sandbox.Owner
	// EvenEmpty takes a sandbox of which the archive has nothing.
	EvenEmpty bool
}

// ownedHere reports whether a record is this host's to change. On one machine all are.
func ownedHere(fleet Fleet, owner sandbox.Owner) bool { return owner.Worker == fleet.Self().Worker }

// Solo is the Fleet of a server on its own, where everything happens here.
type Solo struct{}

var errNoOtherHost = errors.New("a record names a worker, but this server is one machine")

func (Solo) Self() sandbox.Owner                              { return sandbox.Owner{} }
func (Solo) CheckLease() error                                { return nil }
func (Solo) AwaitLease(context.Context)                       {}
func (Solo) Leaving() <-chan struct{}                         { return nil }
func (Solo) Redirect(context.Context, sandbox.Sandbox) error  { return nil }
func (Solo) NoteEffect(context.Context)                       {}
func (Solo) Reroute(_ context.Context, err error) error       { return err }
func (Solo) IsTransient(error) bool                           { return false }
func (Solo) PlaceWake(context.Context, sandbox.Sandbox) error { return nil }
func (Solo) CheckFit(context.Context, sandbox.Sandbox) error  { return nil }

func (Solo) PlaceNew(_ context.Context, sb sandbox.Sandbox) error {
	if sb.Where != (sandbox.Where{}) {
		return sandbox.Errorf(sandbox.Invalid, "this server is one machine, and has no pools or regions: leave them out")
	}
	return nil
}

func (Solo) Suits(sandbox.Sandbox) bool                                { return true }
func (s Solo) CheckMove(ctx context.Context, sb sandbox.Sandbox) error { return s.PlaceNew(ctx, sb) }
func (Solo) Publish(context.Context, string) error                     { return errNoOtherHost }

func (Solo) Give(_ context.Context, sb sandbox.Sandbox) (sandbox.Sandbox, error) {
	return sb, errNoOtherHost
}

func (Solo) Full(context.Context) error {
	return sandbox.Errorf(sandbox.Exhausted, "this server is full: try again when others have finished")
}

func (Solo) Claim(_ context.Context, sb sandbox.Sandbox, _ ClaimMode) (sandbox.Sandbox, error) {
	return sb, errNoOtherHost
}

func (Solo) AcquireElsewhere(_ context.Context, err error, _ func() (*Pin, error), _ func(string) BusyFunc) (*Pin, error) {
	return nil, err
}

func (Solo) ObserveElsewhere(context.Context, sandbox.Sandbox, int, BusyFunc) (*Guest, <-chan time.Time) {
	return nil, nil
}

func (Solo) AwaitArchived(context.Context, sandbox.Snapshot) error { return errNoOtherHost }
