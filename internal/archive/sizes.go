package archive

import (
	"context"
	"errors"

	"torpor/internal/sandbox"
)

// noteSnapshotSizes gives a size to each archived snapshot whose record has none, since a quota must
// count it on hosts that lack its files.
func (a *Archive) noteSnapshotSizes(ctx context.Context) error {
	states, err := a.Store.AllArchiveStates(ctx)
	for _, state := range states {
		r, parseErr := parseRecord(state)
		if parseErr != nil || r.Snapshot == nil || r.Snapshot.Saved.DiskBytes > 0 || r.Snapshot.Archive.At.IsZero() {
			continue
		}
		m, _, noteErr := a.manifestOf(ctx, state.ID)
		if noteErr == nil {
			_, noteErr = a.Store.AmendSnapshot(ctx, state.ID, func(snap *sandbox.Snapshot) { snap.Saved.DiskBytes = m.Disk.Allocated() })
		}
		if ctx.Err() != nil {
			return nil
		}
		err = errors.Join(err, noteErr)
	}
	return err
}
