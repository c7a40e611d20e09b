package store

import (
	"context"
	"database/sql"
	"errors"

	"torpor/internal/sandbox"
)

// Admit holds room for a sandbox under the given id, unless check refuses it. check is given the
// team's guests, followed by those that live workers hold room for. One team's calls take turns.
func (s *Store) Admit(ctx context.Context, id string, sb sandbox.Sandbox, check func([]sandbox.Sandbox) error) error {
	return s.tx(ctx, func(tx *sql.Tx) error {
		if err := s.exclude(ctx, tx, "admit/"+sb.Team); err != nil {
			return err
		}
		// Admissions come first, since one is dropped only after its sandbox is stored.
		admitted, err := queryIn(ctx, tx, func(rows *sql.Rows) (sandbox.Sandbox, error) {
			other := sandbox.Sandbox{Team: sb.Team, State: sandbox.Running}
			err := rows.Scan(&other.ID, &other.Resources.CPUs, &other.Resources.MemoryBytes)
			return other, err
		}, `SELECT sandbox_id, cpus, memory_bytes FROM admissions
			WHERE team = $1 AND worker NOT IN (SELECT id FROM workers WHERE lease_until < `+s.now+`)`, sb.Team)
		if err != nil {
			return err
		}
		guests, err := queryIn(ctx, tx, scanJSON[sandbox.Sandbox], s.teamGuestsQuery(), sb.Team)
		if err != nil {
			return err
		}
		if err := check(append(guests, admitted...)); err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO admissions (id, sandbox_id, team, worker, cpus, memory_bytes) VALUES ($1, $2, $3, $4, $5, $6)`,
			id, sb.ID, sb.Team, s.worker, sb.Resources.CPUs, sb.Resources.MemoryBytes)
		return err
	})
}

// DropAdmission gives up the room that Admit held.
func (s *Store) DropAdmission(ctx context.Context, id string) error {
	return s.exec(ctx, `DELETE FROM admissions WHERE id = $1`, id)
}

// HoldStorage counts bytes against a team under the given id. It returns what live workers held for
// the team before that. One team's calls take turns.
func (s *Store) HoldStorage(ctx context.Context, id, team string, bytes int64) (others int64, err error) {
	err = s.tx(ctx, func(tx *sql.Tx) error {
		if err := s.exclude(ctx, tx, "storage/"+team); err != nil {
			return err
		}
		err := tx.QueryRowContext(ctx, `SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM storage_holds
			WHERE team = $1 AND worker NOT IN (SELECT id FROM workers WHERE lease_until < `+s.now+`)`, team).Scan(&others)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO storage_holds (id, team, worker, bytes) VALUES ($1, $2, $3, $4)`, id, team, s.worker, bytes)
		return err
	})
	return others, err
}

// DropStorageHold undoes HoldStorage.
func (s *Store) DropStorageHold(ctx context.Context, id string) error {
	return s.exec(ctx, `DELETE FROM storage_holds WHERE id = $1`, id)
}

// DropStaleAdmissions is for a server that starts. It drops its own admissions and storage holds,
// and those of workers that are gone.
func (s *Store) DropStaleAdmissions(ctx context.Context) error {
	stale := ` WHERE worker = $1 OR worker NOT IN (SELECT id FROM workers WHERE lease_until > ` + s.now + `)`
	return errors.Join(s.exec(ctx, `DELETE FROM admissions`+stale, s.worker), s.exec(ctx, `DELETE FROM storage_holds`+stale, s.worker))
}

// TeamGuests returns a team's sandboxes that may have a guest, on any worker that is not known to be gone.
func (s *Store) TeamGuests(ctx context.Context, team string) ([]sandbox.Sandbox, error) {
	return queryAll(ctx, s, scanJSON[sandbox.Sandbox], s.teamGuestsQuery(), team)
}

func (s *Store) teamGuestsQuery() string {
	return `SELECT record FROM sandboxes WHERE placed AND team = $1 AND worker NOT IN (SELECT id FROM workers WHERE lease_until < ` + s.now + `)`
}
