package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"torpor/internal/sandbox"
)

func putSnapshot(ctx context.Context, tx *sql.Tx, snap *sandbox.Snapshot) error {
	record, err := json.Marshal(snap)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, `
		INSERT INTO snapshots (id, team, name, sandbox_id, reason, created_at, record) VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (id) DO UPDATE SET name = $3, record = $7`,
		snap.ID, snap.Team, nullIfEmpty(snap.Name), snap.SandboxID, snap.Reason, snap.CreatedAt.UnixMicro(), string(record))
	return err
}

// Snapshot finds a snapshot by id in any team, or else by name in the given one.
func (s *Store) Snapshot(ctx context.Context, team, ref string) (sandbox.Snapshot, bool, error) {
	return byIDOrName[sandbox.Snapshot](ctx, s, "snapshots", team, ref)
}

// Snapshots returns one page, and the cursor of the next if there is one.
func (s *Store) Snapshots(ctx context.Context, f sandbox.SnapshotFilter) ([]sandbox.Snapshot, string, error) {
	var c conditions
	c.addIfSet("team", f.Team)
	c.addIfSet("sandbox_id", f.SandboxID)
	c.addIfSet("name", f.Name)
	c.addIfSet("reason", string(f.Reason))
	if f.Reason == "" {
		c.add("reason <> ?", sandbox.ReasonFork)
	}
	if !f.WithTemplates {
		c.add("reason <> ?", sandbox.ReasonTemplate)
	}
	p := page{table: "snapshots", column: "created_at", limit: f.Limit, cursor: f.Cursor}
	return queryPage(ctx, s, p, c, func(snap sandbox.Snapshot) (time.Time, string) { return snap.CreatedAt, snap.ID })
}
