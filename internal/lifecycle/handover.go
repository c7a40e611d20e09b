package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
)

const (
	parallelHandovers = 4
	// handoverDrain is how long new requests are held back for those in flight, at each attempt.
	handoverDrain = 5 * time.Second
)

var errServing = errors.New("a request is in flight")

// HandOver hibernates and archives every sandbox of a draining worker, after which any other may
// claim it. Until patientUntil, a sandbox runs on while it serves a request or the archive is away.
func (m *Manager) HandOver(ctx context.Context, patientUntil time.Time) error {
	ctx = sandbox.AsSystem(ctx)
	for reported := time.Now(); ; {
		m.mu.Lock()
		starting := m.countStarting()
		m.mu.Unlock()
		ids, err := m.store.UnmovableSandboxes(ctx)
		if err == nil && len(ids)+starting == 0 {
			return nil
		}
		var work errgroup.Group
		work.SetLimit(parallelHandovers)
		for _, id := range ids {
			work.Go(func() error { return m.handOver(ctx, id, time.Now().Before(patientUntil)) })
		}
		if err = errors.Join(err, work.Wait()); err != nil && time.Since(reported) > handoverDrain {
			m.log.Warn("not every sandbox could be handed over yet", "error", err)
			reported = time.Now()
		}
		if !wait.For(ctx, movePoll) {
			return fmt.Errorf("not every sandbox was handed over: %w", errors.Join(err, ctx.Err()))
		}
	}
}

// countStarting needs mu.
func (m *Manager) countStarting() (count int) {
	for _, o := range m.owners {
		if o.starting {
			count++
		}
	}
	return count
}

func (m *Manager) handOver(ctx context.Context, id string, patient bool) error {
	// A copy of its files first leaves less to send while it stands still, and shows that the archive is there.
	if err := m.Archive.Publish(ctx, id); err != nil && patient {
		return err
	}
	err := m.doEvenAtShutdown(ctx, id, func(ctx context.Context, o *owner) error {
		if o.liveGuest() == nil {
			return nil
		}
		if !o.drain(handoverDrain) && patient {
			return errServing
		}
		sb := o.current()
		running := sb.State == sandbox.Running || pausedForSpace(sb)
		err := o.hibernate(ctx, sleep{cause: sandbox.CauseShutdown, detail: "to move", adjust: func(sb *sandbox.Sandbox) { sb.Interrupted = running }})
		if err != nil && !patient && sandbox.KindOf(err) != sandbox.Unavailable {
			return o.loseMemory(ctx, "its worker stopped and could not save it: "+o.m.explain(o.id, err))
		}
		return err
	})
	if err == nil {
		err = m.Archive.Publish(ctx, id)
	}
	if err != nil && sandbox.KindOf(err) != sandbox.NotFound {
		return fmt.Errorf("sandbox %s: %w", id, err)
	}
	return nil
}
