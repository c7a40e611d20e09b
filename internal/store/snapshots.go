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
		INSERT INTO snapshots (id, team, name, sandbox_id, reason, created_at, record, worker) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
		ON CONFLICT (id) DO UPDATE SET name = $3, record = $7, worker = $8`,
		snap.ID, snap.Team, nullIfEmpty(snap.Name), snap.SandboxID, snap.Reason, snap.CreatedAt.UnixMicro(), string(record), snap.Owner.Worker)
	return err
}

// freeName takes a snapshot's name from another that has it.
func freeName(ctx context.Context, tx *sql.Tx, snap *sandbox.Snapshot) error {
	if snap.Name == "" {
		return nil
	}
	holders, err := queryIn(ctx, tx, scanValue[string], `SELECT id FROM snapshots WHERE team = $1 AND name = $2 AND id <> $3`,
		snap.Team, snap.Name, snap.ID)
	if len(holders) > 0 {
		_, err = amendSnapshot(ctx, tx, holders[0], func(holder *sandbox.Snapshot) { holder.Name = "" })
	}
	return err
}

// AmendSnapshot changes a snapshot's record in one step, since any worker may rename or delete it.
func (s *Store) AmendSnapshot(ctx context.Context, id string, change func(*sandbox.Snapshot)) (found bool, err error) {
	err = s.tx(ctx, func(tx *sql.Tx) error {
		found, err = amendSnapshot(ctx, tx, id, change)
		return err
	})
	return found, err
}

func amendSnapshot(ctx context.Context, tx *sql.Tx, id string, change func(*sandbox.Snapshot)) (found bool, err error) {
	var snap sandbox.Snapshot
	if found, err = lockRecord(ctx, tx, "snapshots", id, &snap); err != nil || !found {
		return false, err
	}
	change(&snap)
	return true, putSnapshot(ctx, tx, &snap)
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
