package store

import "context"

// SandboxIDs returns the id of every sandbox.
func (s *Store) SandboxIDs(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s, scanValue[string], `SELECT id FROM sandboxes`)
}
