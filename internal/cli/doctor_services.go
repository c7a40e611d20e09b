package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"torpor/internal/archive/bucket"
	"torpor/internal/host/doctor"
	"torpor/internal/store"
)

const serviceCheckTimeout = 30 * time.Second

// checkService runs a check that waits on the network.
func checkService(ctx context.Context, name, url string, check func(context.Context, string) (doctor.Status, string)) []doctor.Finding {
	if url == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, serviceCheckTimeout)
	defer cancel()
	status, detail := check(ctx, url)
	return []doctor.Finding{{Check: name, Status: status, Detail: strings.Join(strings.Fields(detail), " ")}}
}

func checkBucket(ctx context.Context, url string) (doctor.Status, string) {
	archive, err := bucket.Open(url)
	if err != nil {
		return doctor.Failed, err.Error()
	}
	if err := bucket.Probe(ctx, archive); err != nil {
		return doctor.Failed, fmt.Sprintf("%v; the bucket must exist, and its credentials must allow get, put, delete and list", err)
	}
	return doctor.OK, "an object was written, replaced, read, listed and deleted"
}

func checkDatabase(ctx context.Context, url string) (doctor.Status, string) {
	report, err := store.ProbePostgres(ctx, url)
	if err != nil {
		return doctor.Failed, err.Error()
	}
	const precision = 100 * time.Microsecond
	detail := fmt.Sprintf("PostgreSQL %s committed a write in %v, is %v away, and takes %d connections",
		report.Version, report.Commit.Round(precision), report.RoundTrip.Round(precision), report.MaxConnections)
	switch {
	case !report.Durable:
		return doctor.Warning, detail + "; its crash can lose commits: turn fsync and synchronous_commit on"
	case !report.Standby:
		detail += "; it names no synchronous standby"
	}
	return doctor.OK, detail
}
