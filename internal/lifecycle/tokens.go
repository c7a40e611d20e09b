package lifecycle

import (
	"context"
	"time"

	"torpor/internal/sandbox"
)

// rotationPoll is how late a stream learns of a rotation that another worker made.
const rotationPoll = time.Second

var errRotated = sandbox.Errorf(sandbox.Unauthenticated, "the sandbox's tokens were rotated: connect to it again")

// RotateTokens ends every token, signed URL and secret URL of a sandbox, without waking it.
func (m *Manager) RotateTokens(ctx context.Context, ref string) (sandbox.Sandbox, error) {
	return m.do(ctx, ref, func(ctx context.Context, o *owner) error {
		start, sb := time.Now(), o.current()
		sb.Seeds = sandbox.NewSeeds()
		return o.commit(ctx, "update", sb, events(withDetail(newEvent(ctx, sandbox.EventUpdate, sb, sb, sandbox.CauseUser, start), "tokens")))
	})
}

// UntilRotated returns a context that also ends once the sandbox's tokens are no longer those of sb.
func (m *Manager) UntilRotated(ctx context.Context, sb sandbox.Sandbox) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	o := m.hold(sb.ID)
	go func() {
		defer o.release()
		for ctx.Err() == nil {
			o.mu.Lock()
			record, changed := o.record, o.changed
			o.mu.Unlock()
			// The record is empty until the request itself loads it, which changes it.
			if record.ID != "" && record.Seeds != sb.Seeds {
				cancel(errRotated)
			}
			var poll <-chan time.Time
			if record.ID != "" && !m.mine(record.Owner) {
				poll = time.After(rotationPoll)
			}
			select {
			case <-changed:
			case <-poll:
				_ = o.refresh(ctx) // A stream outlasts an outage of the store.
			case <-ctx.Done():
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
