package store

import (
	"context"
	"database/sql"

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

// DropStaleAdmissions is for a worker that starts. It drops its own, and those of workers that are gone.
func (s *Store) DropStaleAdmissions(ctx context.Context) error {
	return s.exec(ctx, `DELETE FROM admissions WHERE worker = $1 OR worker NOT IN (SELECT id FROM workers WHERE lease_until > `+s.now+`)`, s.worker)
}

// TeamGuests returns a team's sandboxes that may have a guest, on any worker that is not known to be gone.
func (s *Store) TeamGuests(ctx context.Context, team string) ([]sandbox.Sandbox, error) {
	return queryAll(ctx, s, scanJSON[sandbox.Sandbox], s.teamGuestsQuery(), team)
}

func (s *Store) teamGuestsQuery() string {
	return `SELECT record FROM sandboxes WHERE placed AND team = $1 AND worker NOT IN (SELECT id FROM workers WHERE lease_until < ` + s.now + `)`
}
