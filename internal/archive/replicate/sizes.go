package replicate

import (
	"context"
	"errors"

	"torpor/internal/archive"
	"torpor/internal/sandbox"
)

// noteSnapshotSizes gives a size to each archived snapshot whose record has none, since a quota must
// count it on hosts that lack its files.
func (r *Replicator) noteSnapshotSizes(ctx context.Context) error {
	states, err := r.Store.AllArchiveStates(ctx)
	for _, state := range states {
		record, parseErr := archive.ParseRecord(state)
		if parseErr != nil || record.Snapshot == nil || record.Snapshot.Saved.DiskBytes > 0 || record.Snapshot.Archive.At.IsZero() {
			continue
		}
		m, _, noteErr := r.vault.ManifestOf(ctx, state.ID)
		if noteErr == nil {
			_, noteErr = r.Store.AmendSnapshot(ctx, state.ID, func(snap *sandbox.Snapshot) { snap.Saved.DiskBytes = m.Disk.Allocated() })
		}
		if ctx.Err() != nil {
			return nil
		}
		err = errors.Join(err, noteErr)
	}
	return err
}
