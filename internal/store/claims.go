package store

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"torpor/internal/sandbox"
)

// ErrLeaseHeld refuses a claim on a sandbox whose worker may still be running it.
var ErrLeaseHeld = sandbox.Errorf(sandbox.Unavailable, "the sandbox's worker does not answer, and may yet return: try again shortly")

// MovedFiles is what a worker has on its disk of a sandbox or snapshot that is no longer its own. Its
// JSON is a stored format.
type MovedFiles struct {
	Worker string `json:"worker"`
	ID     string `json:"id"`
	// Files are to be removed.
	Files []File `json:"files,omitempty"`
	// Newer is the sandbox as the worker had it, if that held work which the archive lacks.
	Newer *sandbox.Sandbox `json:"newer,omitempty"`
}

// Claim gives the store's worker a sandbox that is still as was, by applying c, whose Sandbox has
// the new owner. Unless was is movable, its worker must be gone. lease is the length of the claimant's lease.
func (s *Store) Claim(ctx context.Context, was sandbox.Sandbox, c Commit, lease time.Duration) error {
	err := s.tx(ctx, func(tx *sql.Tx) error {
		if !was.Movable() {
			// This locks the old owner's row. Its next renewal either comes first and defeats the claim, or
			// comes after it and then finds the sandbox among its moved files.
			result, err := tx.ExecContext(ctx, `UPDATE workers SET pool = pool WHERE id = $2 AND `+s.goneUnder(lease), s.worker, was.Owner.Worker)
			if err := wantRow(result, err, ErrLeaseHeld); err != nil {
				return err
			}
		}
		var current sandbox.Sandbox
		if found, err := lockRecord(ctx, tx, "sandboxes", was.ID, &current); err != nil {
			return err
		} else if !found || !sameJSON(current, was) {
			return sandbox.ErrMoved
		}
		return s.apply(ctx, tx, c)
	})
	if err == nil {
		s.announceEvents()
	}
	return err
}

func sameJSON(a, b any) bool {
	first, _ := json.Marshal(a) // Both were read from JSON.
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}

// wantRow returns errNone if a statement changed nothing.
func wantRow(result sql.Result, err, errNone error) error {
	if err != nil {
		return err
	}
	if changed, err := result.RowsAffected(); err != nil || changed > 0 {
		return err
	}
	return errNone
}

// lockRecord reads a record, and keeps others from changing it until the transaction ends.
func lockRecord(ctx context.Context, tx *sql.Tx, table, id string, record any) (found bool, err error) {
	var text []byte
	err = tx.QueryRowContext(ctx, `UPDATE `+table+` SET team = team WHERE id = $1 RETURNING record`, id).Scan(&text)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, json.Unmarshal(text, record)
}

// checkFence refuses a commit unless the sandbox is this worker's, under the fence that it knows.
func (s *Store) checkFence(ctx context.Context, tx *sql.Tx, held *sandbox.Sandbox) error {
	if held == nil || s.worker == "" {
		return nil
	}
	result, err := tx.ExecContext(ctx, `UPDATE sandboxes SET fence = fence WHERE id = $1 AND worker = $2 AND fence = $3`,
		held.ID, s.worker, held.Owner.Fence)
	return wantRow(result, err, sandbox.ErrMoved)
}

func (s *Store) changeMovedFiles(ctx context.Context, tx *sql.Tx, c Commit) error {
	if c.ForgetMoved != "" {
		if _, err := tx.ExecContext(ctx, `DELETE FROM strays WHERE worker = $1 AND id = $2`, s.worker, c.ForgetMoved); err != nil {
			return err
		}
	}
	if c.Moved == nil {
		return nil
	}
	record, err := json.Marshal(c.Moved)
	if err == nil {
		_, err = tx.ExecContext(ctx, `INSERT INTO strays (worker, id, newer, record) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`,
			c.Moved.Worker, c.Moved.ID, c.Moved.Newer != nil, string(record))
	}
	return err
}

// MovedFiles returns those of the store's worker: all that hold newer files, and a page of the others.
func (s *Store) MovedFiles(ctx context.Context) ([]MovedFiles, error) {
	rows, err := s.lease.QueryContext(ctx, `SELECT record FROM strays WHERE worker = $1 AND newer
		UNION ALL SELECT record FROM (SELECT record FROM strays WHERE worker = $1 AND NOT newer LIMIT $2) page`, s.worker, DefaultPage)
	if err != nil {
		return nil, s.explain(err)
	}
	moved, err := scanAll(rows, scanJSON[MovedFiles])
	return moved, s.explain(err)
}

// OrphanedSandboxes returns a page of the sandboxes that no worker looks after, although they need
// it: sleepers whose clocks are due, and those of workers that have been gone for a time and had
// work that the archive lacks. A worker that drains no longer looks after what it has handed over.
func (s *Store) OrphanedSandboxes(ctx context.Context, now time.Time, goneFor time.Duration) ([]sandbox.Sandbox, error) {
	return queryAll(ctx, s, scanJSON[sandbox.Sandbox], `SELECT record FROM sandboxes WHERE due_at <= $1 AND worker NOT IN (
			SELECT id FROM workers WHERE lease_until > `+s.now+` AND NOT (draining AND sandboxes.movable))
		UNION ALL SELECT record FROM sandboxes WHERE NOT movable AND worker IN (SELECT id FROM workers WHERE lease_until < `+s.now+` - $2)
		LIMIT $3`, now.UnixMicro(), goneFor.Microseconds(), MaxPage)
}

// UnmovableSandboxes returns the ids of this worker's sandboxes that the archive does not have whole.
func (s *Store) UnmovableSandboxes(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s, scanValue[string], `SELECT id FROM sandboxes WHERE worker = $1 AND NOT movable AND NOT hidden`, s.worker)
}
