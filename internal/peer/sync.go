package peer

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// SyncOthers calls the Sync of every other worker that is serving.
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

func (p *Peers) syncOne(ctx context.Context, w store.Worker) error {
	alive, cancel := p.whileAlive(ctx, w.ID)
	defer cancel()
	conn, _, err := p.call(alive, w.ID, callSync, nil)
	if errors.Is(err, sandbox.ErrMoved) {
		return sandbox.Errorf(sandbox.Unavailable, "worker %s does not answer, so the archive may lack its sandboxes: try again shortly", w.Name)
	} else if err != nil {
		return sandbox.Errorf(sandbox.KindOf(err), "worker %s: %v", w.Name, err)
	}
	return conn.Close()
}
