package archive

import (
	"context"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Publish copies a sandbox or snapshot now.
func (a *Archive) Publish(ctx context.Context, id string) error { return a.copyInTurn(ctx, id) }

// Copied returns the record that the archive's copy of a sandbox was made with.
func (a *Archive) Copied(ctx context.Context, id string) (sandbox.Sandbox, error) {
	m, err := a.getManifest(ctx, manifestKey(store.ArchivedSandbox, id))
	if err != nil {
		return sandbox.Sandbox{}, err
	}
	return *m.Sandbox, nil
}
