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
// number to give next time. If some of those events have been deleted, it returns every sandbox.
func (s *Store) UpdatedSandboxes(ctx context.Context, after int64) (ids []string, next int64, err error) {
	if next, err = s.queryNumber(ctx, `SELECT COALESCE(MAX(seq), 0) FROM events`); err != nil {
		return nil, 0, err
	}
	// Events are numbered without gaps.
	ids, err = queryAll(ctx, s, scanValue[string], `SELECT sandbox_id FROM events WHERE seq > $1 AND type = $2
		UNION ALL SELECT id FROM sandboxes WHERE (SELECT COUNT(*) FROM events WHERE seq > $1 AND seq <= $3) < $4`,
		after, sandbox.EventUpdate, next, next-after)
	return ids, next, err
}
