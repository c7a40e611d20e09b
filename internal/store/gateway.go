package store

import (
	"context"

	"torpor/internal/sandbox"
)

// SandboxIDs returns the id of every sandbox.
func (s *Store) SandboxIDs(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s, scanValue[string], `SELECT id FROM sandboxes`)
}

// UpdatedSandboxes returns the sandboxes that have an update event after the given number, and the
// number to give next time.
func (s *Store) UpdatedSandboxes(ctx context.Context, after int64) (ids []string, next int64, err error) {
	if err := s.read.QueryRowContext(ctx, `SELECT COALESCE(MAX(seq), 0) FROM events`).Scan(&next); err != nil {
		return nil, 0, s.explain(err)
	}
	ids, err = queryAll(ctx, s, scanValue[string], `SELECT sandbox_id FROM events WHERE seq > $1 AND type = $2`, after, sandbox.EventUpdate)
	return ids, next, err
}
