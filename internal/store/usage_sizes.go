package store

import (
	"context"
	"database/sql"
	"time"

	"torpor/internal/sandbox"
)

// EarlierSize is a size that a sandbox had before it was resized or rolled back.
type EarlierSize struct {
	Until       time.Time
	CPUs        int
	MemoryBytes int64
}

// sizeOfSpan tells apart the spans of a sandbox's sizes, so that none are merged.
const sizeOfSpan = `(SELECT COUNT(*) FROM usage_sizes z WHERE z.sandbox_id = usage_spans.sandbox_id AND z.until_at <= usage_spans.start_at)`

// At returns the account with the size that its sandbox had at a time. Only Usage reads the earlier sizes.
func (a Account) At(at time.Time) Account {
	for _, size := range a.Earlier {
		if at.Before(size.Until) {
			a.CPUs, a.MemoryBytes = size.CPUs, size.MemoryBytes
			break
		}
	}
	return a
}

// keepEarlierSize comes before an account takes another size. A size changes only in a sleep, so the
// earlier one held until that began. Of several changes in one sleep, only the first replaces a size that ran.
func keepEarlierSize(ctx context.Context, tx *sql.Tx, sb sandbox.Sandbox) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO usage_sizes (sandbox_id, until_at, cpus, memory_bytes)
		SELECT sandbox_id, CAST($2 AS BIGINT), cpus, memory_bytes FROM usage_accounts WHERE sandbox_id = $1 AND (cpus <> $3 OR memory_bytes <> $4)
		ON CONFLICT DO NOTHING`, sb.ID, sb.StateSince.UnixMicro(), sb.Resources.CPUs, sb.Resources.MemoryBytes)
	return err
}

// addEarlierSizes fills in the accounts that a condition of Usage's, with its value, has selected.
func addEarlierSizes(ctx context.Context, tx *sql.Tx, accounts []Account, column, value string) error {
	sizes := map[string][]EarlierSize{}
	_, err := queryIn(ctx, tx, func(row *sql.Rows) (size EarlierSize, err error) {
		var id string
		var until int64
		err = row.Scan(&id, &until, &size.CPUs, &size.MemoryBytes)
		size.Until = time.UnixMicro(until)
		sizes[id] = append(sizes[id], size)
		return size, err
	}, `SELECT sandbox_id, until_at, cpus, memory_bytes FROM usage_sizes
		WHERE sandbox_id IN (SELECT sandbox_id FROM usage_accounts WHERE `+column+` $1) ORDER BY until_at`, value)
	for i := range accounts {
		accounts[i].Earlier = sizes[accounts[i].SandboxID]
	}
	return err
}
