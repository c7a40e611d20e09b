package peer

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// SyncOthers has every other worker that is serving bring the archive up to date.
func (p *Peers) SyncOthers(ctx context.Context) error {
	workers, err := p.member.Workers(ctx)
	var calls errgroup.Group
	for _, w := range workers {
		if w.ID != p.member.ID() && w.Live() && w.Phase != store.Starting {
			calls.Go(func() error { return p.syncOne(ctx, w) })
		}
	}
	return errors.Join(err, calls.Wait())
}

// syncOne waits for a worker that does not answer, until that has lost its lease and so has nothing to add.
func (p *Peers) syncOne(ctx context.Context, w store.Worker) error {
	alive, cancel := p.whileAlive(ctx, w.ID)
	defer cancel()
	for began := time.Now(); w.Live(); {
		conn, _, err := p.call(alive, w.ID, callSync, nil)
		switch {
		case err == nil:
			return conn.Close()
		case !errors.Is(err, sandbox.ErrMoved):
			return sandbox.Errorf(sandbox.KindOf(err), "worker %s: %v", w.Name, err)
		case time.Since(began) > p.member.Patience() || !wait.For(ctx, retryInterval):
			return sandbox.Errorf(sandbox.Unavailable, "worker %s does not answer, so the archive may lack its sandboxes: try again shortly", w.Name)
		}
		if w, err = p.member.Find(ctx, w.ID); err != nil {
			return err
		}
	}
	return nil
}
