package lifecycle

import (
	"context"
	"errors"
	"slices"
	"sync"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// A live sandbox's published record may run ahead of its stored one, by changes that a crash could lose at
// no cost, such as a pause for idleness or a thaw. They are stored without the turn, so that no request
// waits for a database that is slow, far or away.

// unstored is one such change.
type unstored struct {
	record sandbox.Sandbox
	events []sandbox.Event
	// settled, if set, is called once the change is stored, or the sandbox has left this host.
	settled func()
	// outcome is set by the write that takes the change off the backlog, which may be another change's.
	outcome *error
}

// storeLater stores a change in the background, and tries until it or a later commit has done so. The
// caller holds the turn, and publishes the record. The channel gives the result of the first try.
func (c *controller) storeLater(ctx context.Context, step string, change unstored) <-chan error {
	change.outcome = new(error)
	c.mu.Lock()
	c.backlog = append(c.backlog, change)
	c.mu.Unlock()
	first, tried := make(chan error, 1), c.m.backlogs.add()
	c.m.controllers.ref(c.id)
	c.m.background.Go(func() {
		defer c.unref()
		err := c.storeWithBacklog(ctx, step, nil)
		if err == nil {
			err = *change.outcome
		}
		first <- err
		tried()
		for backoff := (wait.Backoff{Min: minSampleInterval, Max: minRetryInterval}); err != nil && !errors.Is(err, sandbox.ErrMoved); {
			// The lease reports an outage, once for all sandboxes.
			if sandbox.KindOf(err) != sandbox.Unavailable {
				c.logFailure("store a change of state", err)
			}
			if !backoff.Wait(c.m.life) {
				return
			}
			err = c.storeWithBacklog(ctx, "retry", nil)
		}
	})
	return first
}

// commitYielding is storeLater for work that no caller waits for. It publishes the record once the
// first try has ended, or sooner if a request wants the turn.
func (c *controller) commitYielding(ctx context.Context, step string, change unstored) <-chan error {
	unwanted, stop := c.yielding(ctx)
	defer stop()
	defer c.publish(change.record)
	first := c.storeLater(ctx, step, change)
	select {
	case err := <-first:
		again := make(chan error, 1)
		again <- err
		return again
	case <-unwanted.Done():
		return first
	}
}

// storeWithBacklog stores the backlog's events ahead of a commit's. With no commit, it stores the backlog's last record.
func (c *controller) storeWithBacklog(ctx context.Context, step string, commit *store.Commit) error {
	c.storing.Lock()
	defer c.storing.Unlock()
	c.mu.Lock()
	backlog := slices.Clone(c.backlog)
	c.mu.Unlock()
	if commit == nil {
		if len(backlog) == 0 {
			return nil
		}
		last := &backlog[len(backlog)-1].record
		commit = &store.Commit{Sandbox: last, Fenced: last}
	}
	for _, change := range slices.Backward(backlog) {
		commit.Events = slices.Concat(change.events, commit.Events)
	}
	err := apply(ctx, c.m.store, step, *commit)
	if err != nil && !errors.Is(err, sandbox.ErrMoved) {
		return err
	}
	c.settleBacklog(backlog, err)
	return err
}

// settleBacklog takes the oldest changes off the backlog. The caller holds storing.
func (c *controller) settleBacklog(oldest []unstored, outcome error) {
	c.mu.Lock()
	c.backlog = slices.Delete(c.backlog, 0, len(oldest))
	c.mu.Unlock()
	for _, change := range oldest {
		*change.outcome = outcome
		if change.settled != nil {
			change.settled()
		}
	}
}

// pending is a set of writes that are under way. Lists wait for them, so that a caller reads the
// wake that its last command caused.
type pending struct{ writes sync.Map }

func (p *pending) add() (done func()) {
	written := make(chan struct{})
	p.writes.Store(written, true)
	return func() {
		p.writes.Delete(written)
		close(written)
	}
}

func (p *pending) wait(ctx context.Context) {
	var writes []chan struct{}
	for key := range p.writes.Range {
		written, _ := key.(chan struct{})
		writes = append(writes, written)
	}
	for _, written := range writes {
		select {
		case <-written:
		case <-ctx.Done():
		}
	}
}
