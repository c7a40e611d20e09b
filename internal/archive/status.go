package archive

import (
	"context"
	"slices"
	"time"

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
	// OldestCopy is the time of the stalest copy among the awake and the waiting, or their creation
	// if there is none yet.
	OldestCopy time.Time
	// Problems are the last errors of the jobs that are failing.
	Problems []string
}

// Status sends no request.
func (a *Archive) Status(ctx context.Context) (Status, error) {
	states, err := a.Store.AllArchiveStates(ctx)
	if err != nil {
		return Status{}, err
	}
	var status Status
	for _, state := range states {
		r, err := parseRecord(state)
		if err != nil {
			return Status{}, err
		}
		f := r.facts()
		switch {
		case f.live:
			status.Awake++
		case f.archive.Evicted:
			status.Evicted++
			fallthrough
		case state.Files == f.files():
			status.Current++
			continue
		default:
			status.Waiting++
		}
		copiedAt := f.archive.At
		if copiedAt.IsZero() {
			copiedAt = f.createdAt
		}
		status.OldestCopy = sandbox.Earliest(status.OldestCopy, copiedAt)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for job, failure := range a.failures {
		status.Problems = append(status.Problems, job+": "+failure.err.Error())
	}
	slices.Sort(status.Problems)
	status.Problems = status.Problems[:min(len(status.Problems), maxProblems)]
	return status, nil
}
