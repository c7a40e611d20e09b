package fleet

import (
	"context"

	"torpor/internal/base/fault"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
)

func (f *Fleet) Suits(sb sandbox.Sandbox) bool                { return sb.Hidden || f.member.Fits(sb) }
func (f *Fleet) Publish(ctx context.Context, id string) error { return f.publish(ctx, id) }

func (f *Fleet) CheckMove(ctx context.Context, sb sandbox.Sandbox) error {
	if f.Suits(sb) {
		return nil
	}
	_, err := f.member.Place(ctx, sb)
	return f.member.Refuse(ctx, err)
}

// Give is a claim on another worker's behalf. That is safe because any worker may claim a movable sandbox.
func (f *Fleet) Give(ctx context.Context, sb sandbox.Sandbox) (next sandbox.Sandbox, err error) {
	id, err := f.member.Place(ctx, sb)
	if err != nil {
		return next, f.member.Refuse(ctx, err)
	}
	to, err := f.member.Find(ctx, id)
	if err != nil {
		return next, err
	}
	next, commit, err := f.inherit(ctx, sb, sandbox.Owner{Worker: id, Name: to.Name, Pool: to.Pool, Region: to.Region}, lifecycle.ClaimMode{})
	if err != nil {
		return next, err
	}
	return next, fault.Commit("give", func() error { return f.store.Claim(ctx, sb, commit, f.member.Lease()) })
}
