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
	return m.do(ctx, ref, turn{}, func(ctx context.Context, c *controller) error {
		start, sb := time.Now(), c.current()
		sb.Seeds = sandbox.NewSeeds()
		return c.commit(ctx, "update", sb, events(withDetail(sandbox.NewEvent(ctx, sandbox.EventUpdate, sb, sb, sandbox.CauseUser, start), "tokens")))
	})
}

// UntilRotated returns a context that also ends once the sandbox's tokens are no longer those of sb.
func (m *Manager) UntilRotated(ctx context.Context, sb sandbox.Sandbox) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	c := m.controllers.ref(sb.ID)
	go func() {
		defer c.unref()
		for ctx.Err() == nil {
			c.mu.Lock()
			record, changed := c.record, c.changed
			c.mu.Unlock()
			// The record is empty until the request itself loads it, which changes it.
			if record.ID != "" && record.Seeds != sb.Seeds {
				cancel(errRotated)
			}
			var poll <-chan time.Time
			if record.ID != "" && !ownedHere(m.fleet, record.Owner) {
				poll = time.After(rotationPoll)
			}
			select {
			case <-changed:
			case <-poll:
				_ = c.refresh(ctx) // A stream outlasts an outage of the store.
			case <-ctx.Done():
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
