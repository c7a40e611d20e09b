package lifecycle

import (
	"context"
	"errors"
	"time"

	"torpor/internal/host/machine"
	"torpor/internal/sandbox"
)

// stall is a wake that was given up for making no progress.
type stall struct {
	at  time.Time
	err error
}

// beginDelete tells a start that holds the turn that a delete waits for it.
func (o *owner) beginDelete() (done func()) {
	o.deletes.Add(1)
	return func() { o.deletes.Add(-1) }
}

// isAwaited reports whether the server's stop or a delete waits for a sandbox's start.
func (m *Manager) isAwaited(id string) bool {
	o := m.hold(id)
	defer o.release()
	return m.life.Err() != nil || o.deletes.Load() > 0
}

// failWake is fail for a wake. It remembers a stall for stalledSince.
func (o *owner) failWake(ctx context.Context, cause sandbox.Cause, start time.Time, failure error) error {
	err := o.fail(ctx, sandbox.EventWake, cause, start, failure)
	if errors.Is(failure, machine.ErrStalled) {
		o.stall = stall{at: time.Now(), err: err}
	}
	return err
}

// stalledSince returns the error of a wake that stalled while a request waited for the turn. Such
// requests share that error, or each would hold the turn for as long again.
func (o *owner) stalledSince(arrived time.Time) error {
	if o.stall.at.After(arrived) && o.current().State == sandbox.Hibernated {
		return o.stall.err
	}
	return nil
}
