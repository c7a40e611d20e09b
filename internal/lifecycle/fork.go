package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// ForkOptions say how many copies to make.
type ForkOptions struct {
	// Count defaults to 1.
	Count int
	// Timeout gives each child a deadline this far off. Zero gives none.
	Timeout time.Duration
	// SecretURLs guards the children's ports, if the parent's are open only by E2B's default.
	SecretURLs bool
}

// ForkResult is one child, or the reason why it was not made.
type ForkResult struct {
	Sandbox sandbox.Sandbox
	Err     error
}

// Fork makes running copies of a sandbox from one save. They take its settings, but not its name.
func (m *Manager) Fork(ctx context.Context, ref string, opts ForkOptions) ([]ForkResult, error) {
	count := cmp.Or(opts.Count, 1)
	if count < 1 || count > sandbox.MaxForks {
		return nil, sandbox.Errorf(sandbox.Invalid, "a fork makes from 1 to %d children", sandbox.MaxForks)
	}
	from := source{resumeCause: "fork"}
	release := func() {}
	defer func() { release() }()
	parent, err := m.do(ctx, ref, turn{}, func(ctx context.Context, c *controller) (err error) {
		start := time.Now()
		if from.saved, err = c.copyState(ctx, false); err != nil {
			return c.fail(ctx, sandbox.EventFork, sandbox.CauseUser, start, err)
		}
		// The copy is a hidden snapshot while the children start, so that its layers and engine stay
		// in being even if the parent is deleted.
		sb := c.withOverhead()
		snap := c.newSnapshot(sb, from.saved, sandbox.ReasonFork)
		commit := events(withDetail(sandbox.NewEvent(ctx, sandbox.EventFork, sb, sb, sandbox.CauseUser, start), fmt.Sprintf("saved for %d", count)))
		commit.Snapshot = &snap
		if err := c.commit(ctx, "fork", sb, commit); err != nil {
			m.files.Discard(ctx, store.Files(from.saved))
			return err
		}
		from.binaries, from.savedAt = sb.Build, cmp.Or(sb.AsleepSince, start)
		release = func() {
			c.logFailure("remove a fork's save", m.DeleteSnapshot(sandbox.AsSystem(context.WithoutCancel(ctx)), snap.ID))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(parent.Mounts) > 0 {
		_, release, err := m.opts.Volumes.Resolve(ctx, parent.Team, parent.Mounts)
		if err != nil {
			return nil, err
		}
		defer release()
	}

	results := make([]ForkResult, count)
	var work sync.WaitGroup
	for i := range results {
		settings := parent.Clone()
		child := sandbox.Sandbox{
			Team: parent.Team, Labels: settings.Labels, Image: settings.Image, Env: settings.Env, Resources: parent.Resources,
			Policy: parent.Policy, Timeout: parent.Timeout, Egress: settings.Egress, Ports: parent.Ports, Mounts: settings.Mounts,
			Hooks: parent.Hooks, Parent: parent.ID, Where: parent.Where,
		}
		child.Timeout.Length = opts.Timeout
		if opts.SecretURLs {
			child.Ports = child.Ports.OrSecretURLs()
		}
		work.Go(func() {
			results[i].Sandbox, results[i].Err = m.spawn(ctx, child, from)
			if results[i].Err == nil {
				m.archive.Created(ctx, results[i].Sandbox)
			}
		})
	}
	work.Wait()
	return results, nil
}
