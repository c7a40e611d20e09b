package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"torpor/internal/sandbox"
)

// Admit reserves room for a sandbox under the given id, unless check refuses it. check is given the
// team's guests, as TeamGuests returns them. One team's calls take turns.
func (s *Store) Admit(ctx context.Context, id string, sb sandbox.Sandbox, check func([]sandbox.Sandbox) error) error {
	return s.tx(ctx, func(tx *sql.Tx) error {
		if err := s.exclude(ctx, tx, "admit/"+sb.Team); err != nil {
			return err
		}
		guests, err := s.teamGuests(ctx, tx, sb.Team)
		if err != nil {
			return err
		}
		if err := check(guests); err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO admissions (id, sandbox_id, team, worker, cpus, memory_bytes) VALUES ($1, $2, $3, $4, $5, $6)`,
			id, sb.ID, sb.Team, s.worker, sb.Resources.CPUs, sb.Resources.MemoryBytes)
		return err
	})
}

// DropAdmission gives up the room that Admit reserved.
func (s *Store) DropAdmission(ctx context.Context, id string) error {
	return s.exec(ctx, `DELETE FROM admissions WHERE id = $1`, id)
}

// RecallAdmissions asks the workers that hold some admissions to drop them.
func (s *Store) RecallAdmissions(ctx context.Context, ids []string) error {
	return s.tx(ctx, func(tx *sql.Tx) error {
		// Rows that are always locked in one order cannot deadlock.
		return execEach(ctx, tx, `UPDATE admissions SET recalled = TRUE WHERE id = $1 AND NOT recalled`, slices.Sorted(slices.Values(ids)),
			func(id string) []any { return []any{id} })
	})
}

// RecalledAdmissions returns the ids of those that this worker is asked to drop.
func (s *Store) RecalledAdmissions(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s, scanValue[string], `SELECT id FROM admissions WHERE worker = $1 AND recalled`, s.worker)
}

// ReserveStorage reserves bytes for a team under the given id. It returns how many were reserved for
// the team before that. One team's calls take turns.
func (s *Store) ReserveStorage(ctx context.Context, id, team string, bytes int64) (others int64, err error) {
	err = s.tx(ctx, func(tx *sql.Tx) error {
		if err := s.exclude(ctx, tx, "storage/"+team); err != nil {
			return err
		}
		err := tx.QueryRowContext(ctx, `SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM storage_holds WHERE `+s.ofTeamNotGone(),
			s.worker, team).Scan(&others)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO storage_holds (id, team, worker, bytes) VALUES ($1, $2, $3, $4)`, id, team, s.worker, bytes)
		return err
	})
	return others, err
}

// ReleaseStorage undoes ReserveStorage.
func (s *Store) ReleaseStorage(ctx context.Context, id string) error {
	return s.exec(ctx, `DELETE FROM storage_holds WHERE id = $1`, id)
}

// DropStaleAdmissions drops the room and storage that an earlier run of this server reserved.
func (s *Store) DropStaleAdmissions(ctx context.Context) error {
	return errors.Join(
		s.exec(ctx, `DELETE FROM admissions WHERE worker = $1`, s.worker),
		s.exec(ctx, `DELETE FROM storage_holds WHERE worker = $1`, s.worker))
}

// TeamGuests returns a team's sandboxes that may have a guest, followed by those that are admitted,
// which count as running. A sandbox can be among both. Those of workers that are gone are left out.
func (s *Store) TeamGuests(ctx context.Context, team string) (guests []sandbox.Sandbox, err error) {
	err = s.retrying(ctx, func() (err error) {
		guests, err = s.teamGuests(ctx, s.read, team)
		return err
	})
	return guests, err
}

func (s *Store) teamGuests(ctx context.Context, db querier, team string) ([]sandbox.Sandbox, error) {
	// Admissions are read first, since one is dropped only after its sandbox is stored.
	admitted, err := queryIn(ctx, db, func(rows *sql.Rows) (sandbox.Sandbox, error) {
		other := sandbox.Sandbox{Team: team, State: sandbox.Running}
		err := rows.Scan(&other.ID, &other.Resources.CPUs, &other.Resources.MemoryBytes)
		return other, err
	}, `SELECT sandbox_id, cpus, memory_bytes FROM admissions WHERE `+s.ofTeamNotGone(), s.worker, team)
	if err != nil {
		return nil, err
	}
	guests, err := queryIn(ctx, db, scanJSON[sandbox.Sandbox], `SELECT record FROM sandboxes WHERE placed AND `+s.ofTeamNotGone(), s.worker, team)
	return append(guests, admitted...), err
}

// ofTeamNotGone is the SQL condition that a row is of team $2, and its worker is not gone in the eyes of worker $1.
func (s *Store) ofTeamNotGone() string {
	return `team = $2 AND worker NOT IN (SELECT id FROM workers WHERE ` + s.gone() + `)`
}
