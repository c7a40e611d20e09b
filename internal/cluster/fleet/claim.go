package fleet

import (
	"context"
	"fmt"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/cluster/detour"
	"torpor/internal/host/statefiles"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Claim makes another worker's sandbox this one's, or says where its request should go.
func (f *Fleet) Claim(ctx context.Context, sb sandbox.Sandbox, mode lifecycle.ClaimMode) (next sandbox.Sandbox, err error) {
	if mode.From == nil {
		worker, err := f.member.Route(ctx, sb, detour.Of(ctx).Sender())
		if err != nil {
			return next, err
		} else if worker != f.member.ID() {
			return next, &elsewhere{worker, sb.ID}
		}
	} else if *mode.From != sb.Owner {
		return next, sandbox.ErrMoved
	}
	next, commit, err := f.inherit(ctx, sb, f.Self(), mode)
	if err != nil {
		return next, err
	}
	return next, fault.Commit("claim", func() error { return f.store.Claim(ctx, sb, commit, f.member.Lease()) })
}

// inherit returns the record of a sandbox as its next owner will have it.
func (f *Fleet) inherit(ctx context.Context, sb sandbox.Sandbox, heir sandbox.Owner, mode lifecycle.ClaimMode) (next sandbox.Sandbox, commit store.Commit, err error) {
	start, cause, detail := time.Now(), sb.Cause, "to "+heir.Name
	addEvent := func(kind sandbox.EventType, from sandbox.Sandbox, detail string) {
		event := sandbox.NewEvent(ctx, kind, from, next, cause, start)
		event.Detail = detail
		commit.Events = append(commit.Events, event)
	}
	next = sb.Clone()
	left := &store.MovedFiles{Worker: sb.Owner.Worker, ID: fmt.Sprint(sb.ID, "/", sb.Owner.Fence), Files: store.Files(sb.Saved, sb.Scratch)}
	if !sb.Movable() {
		var loss string
		if next, loss, err = f.fallBack(ctx, sb, mode); err != nil {
			return next, commit, err
		}
		cause, left.Files, left.Newer = sandbox.CauseCrash, nil, &sb
		commit.Labels = next.Resources != sb.Resources // That also tells the meter of the copy's size.
		if next.Saved.Memory != "" {
			addEvent(sandbox.EventArchive, sb, loss)
		} else {
			addEvent(sandbox.EventMemoryLost, sb, loss)
		}
	}
	if sb.Owner.Worker != "" {
		commit.Moved, detail = left, "from "+sb.Owner.Name+" "+detail
	}
	// New names keep these files apart from any that the heir had before, and has yet to remove.
	next.Saved, next.Scratch, next.Archive.Evicted, next.Owner = statefiles.NewNames(next.Saved), "", true, heir
	next.Owner.Fence = sb.Owner.Fence + 1
	stored := next
	commit.Sandbox = &stored
	addEvent(sandbox.EventMove, next, detail)
	return next, commit, nil
}

// fallBack returns the record of a lost worker's sandbox as the archive has it, and says what is lost.
// Memory in the archive is spent, unless it is that of a pause which never ended.
func (f *Fleet) fallBack(ctx context.Context, sb sandbox.Sandbox, mode lifecycle.ClaimMode) (next sandbox.Sandbox, loss string, err error) {
	worker, err := f.member.Find(ctx, sb.Owner.Worker)
	if err != nil {
		return next, "", err
	} else if worker.Live() {
		return next, "", store.ErrLeaseHeld
	}
	next, loss = sb.Clone(), fmt.Sprintf("worker %s was lost", sb.Owner.Name)
	if sb.State != sandbox.Expired {
		next = next.WithoutGuest(sandbox.Hibernated, sandbox.CauseCrash)
	}
	next.Saved, next.MemoryLostAt, next.Interrupted, next.Revision = sandbox.Saved{}, time.Now(), false, sb.Revision+1
	const ifItReturns = "If that worker returns, its files are kept as a snapshot"
	if sb.Archive.At.IsZero() {
		if sb.BeganEmpty() {
			return next, loss + " before it had copied the sandbox, which is made again from its template. " + ifItReturns, nil
		} else if !mode.EvenEmpty {
			return next, "", sandbox.Errorf(sandbox.Unavailable,
				"sandbox %s is only on worker %s, which was lost before it had copied it: wait for that worker to return", sb.ID, sb.Owner.Name)
		}
		return next, loss + " before it had copied the sandbox. " + ifItReturns, nil
	}
	age := max(time.Since(sb.Archive.At)+worker.LeaseLeft-worker.Lease, time.Second).Round(time.Second)
	switch copied, err := f.archive.Copied(ctx, sb.ID); {
	case err == nil && sb.HasCopyOfPause() && copied.Saved.Memory != "":
		next.Saved, next.Build, next.Resources, next.Timer, next.MemoryLostAt = copied.Saved, copied.Build, copied.Resources, copied.Timer, sb.MemoryLostAt
		if next.State == sandbox.Hibernated {
			next.Cause = copied.Cause // The cause decides whether its timers wake it.
		}
		return next, fmt.Sprintf("%s while the sandbox slept, so it goes on with its memory from its copy of %s",
			loss, sb.Archive.At.UTC().Format(time.RFC3339)), nil
	case err == nil:
		next.Image, next.Resources = copied.Image, copied.Resources // A rollback since the copy may have changed these.
	case !mode.EvenEmpty:
		return next, "", sandbox.Errorf(sandbox.Unavailable, "the worker of sandbox %s was lost, and its copy in the archive cannot be read: %v", sb.ID, err)
	case mode.From != nil:
		return next, "", err
	}
	return next, fmt.Sprintf("%s, so the sandbox boots from its copy of %s, which was then %s old; later work is lost. %s",
		loss, sb.Archive.At.UTC().Format(time.RFC3339), units.FormatDuration(age), ifItReturns), nil
}
