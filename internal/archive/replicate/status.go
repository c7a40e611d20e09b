package replicate

import (
	"context"
	"time"

	"torpor/internal/archive"
	"torpor/internal/sandbox"
)

const maxProblems = 20

// Status says how far the archive lags. Its counts are of sandboxes and snapshots.
type Status struct {
	// Current counts those whose copy is the same as what this host has.
	Current int
	// Evicted counts those of Current whose files are only in the archive.
	Evicted int
	// Awake counts the sandboxes that are copied periodically, and Waiting the rest.
	Awake, Waiting int
	// OldestCopy is the last instant whose files the archive is known to have, of the stalest among the awake
	// and the waiting. It is the creation of one that has no copy yet.
	OldestCopy time.Time
	// Problems are the last errors of the jobs that are failing.
	Problems []string
}

// Status reads only the store, so it also works during an outage of the archive.
func (r *Replicator) Status(ctx context.Context) (Status, error) {
	states, err := r.Store.AllArchiveStates(ctx)
	if err != nil {
		return Status{}, err
	}
	var status Status
	for _, state := range states {
		rec, err := archive.ParseRecord(state)
		if err != nil {
			return Status{}, err
		}
		f := rec.Facts()
		switch {
		case f.Live:
			status.Awake++
		case f.Archive.Evicted:
			status.Evicted++
			fallthrough
		case state.Files == f.FilesID():
			status.Current++
			continue
		default:
			status.Waiting++
		}
		copiedAt := sandbox.Latest(f.Archive.At, r.awake.get(f.ID).checkedAt)
		if copiedAt.IsZero() {
			copiedAt = f.CreatedAt
		}
		status.OldestCopy = sandbox.Earliest(status.OldestCopy, copiedAt)
	}
	problems := r.vault.Jobs.Problems()
	status.Problems = problems[:min(len(problems), maxProblems)]
	return status, nil
}
