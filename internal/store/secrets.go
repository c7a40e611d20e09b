package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"maps"
	"time"

	"torpor/internal/sandbox"
)

// Secret is a team's named value. Its JSON is a stored format.
type Secret struct {
	ID   string `json:"id"`
	Team string `json:"team"`
	Name string `json:"name"`
	// Sealed is the value, encrypted.
	Sealed   string            `json:"sealed"`
	Version  int               `json:"version"`
	Metadata map[string]string `json:"metadata,omitempty"`
	// Random is the middle of its randomized placeholder, if it has one.
	Random string `json:"random,omitempty"`
	// Request is a digest of the idempotency key that it was made with, if any.
	Request   string    `json:"request,omitempty"`
	CreatedAt time.Time `json:"createdAt"`
	UpdatedAt time.Time `json:"updatedAt"`
}

// AddSecret stores a secret, unless its team has limit already. If the team has one of that name or from
// that request, it returns that one instead.
func (s *Store) AddSecret(ctx context.Context, secret Secret, limit int) (stored Secret, _ error) {
	record, err := json.Marshal(secret)
	if err != nil {
		return stored, err
	}
	err = s.tx(ctx, func(tx *sql.Tx) error {
		if err := s.exclude(ctx, tx, "secrets/"+secret.Team); err != nil {
			return err
		}
		earlier, err := queryIn(ctx, tx, scanJSON[Secret], `SELECT record FROM secrets WHERE team = $1 AND (name = $2 OR request <> '' AND request = $3)`,
			secret.Team, secret.Name, secret.Request)
		if err != nil {
			return err
		} else if len(earlier) > 0 {
			stored = earlier[0]
			return nil
		}
		var count int
		if err := tx.QueryRowContext(ctx, `SELECT COUNT(*) FROM secrets WHERE team = $1`, secret.Team).Scan(&count); err != nil {
			return err
		} else if count >= limit {
			return sandbox.Errorf(sandbox.Conflict, "a team may have %d secrets: remove one with `torpor secret rm`", limit)
		}
		stored = secret
		_, err = tx.ExecContext(ctx, `INSERT INTO secrets (id, team, name, random, request, created_at, record) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
			secret.ID, secret.Team, secret.Name, secret.Random, secret.Request, secret.CreatedAt.UnixMicro(), string(record))
		return err
	})
	return stored, err
}

// AmendSecret changes a secret's record in one step.
func (s *Store) AmendSecret(ctx context.Context, id string, change func(*Secret)) (secret Secret, found bool, err error) {
	err = s.tx(ctx, func(tx *sql.Tx) error {
		secret = Secret{}
		if found, err = lockRecord(ctx, tx, "secrets", id, &secret); err != nil || !found {
			return err
		}
		change(&secret)
		record, err := json.Marshal(secret)
		if err == nil {
			_, err = tx.ExecContext(ctx, `UPDATE secrets SET record = $2 WHERE id = $1`, id, string(record))
		}
		return err
	})
	return secret, found, err
}

// Secret finds one of a team's secrets by its id or name.
func (s *Store) Secret(ctx context.Context, team, ref string) (Secret, bool, error) {
	return s.oneSecret(ctx, `SELECT record FROM secrets WHERE team = $1 AND name = $2 UNION ALL SELECT record FROM secrets WHERE id = $2 AND team = $1`, team, ref)
}

// RandomizedSecret finds one of a team's secrets by the middle of its placeholder.
func (s *Store) RandomizedSecret(ctx context.Context, team, random string) (Secret, bool, error) {
	return s.oneSecret(ctx, `SELECT record FROM secrets WHERE team = $1 AND random = $2 AND random <> ''`, team, random)
}

func (s *Store) oneSecret(ctx context.Context, query string, args ...any) (Secret, bool, error) {
	secrets, err := queryAll(ctx, s, scanJSON[Secret], query, args...)
	if err != nil || len(secrets) == 0 {
		return Secret{}, false, err
	}
	return secrets[0], true, nil
}

// Secrets returns one page of a team's secrets, oldest first, and the cursor of the next if there is one.
func (s *Store) Secrets(ctx context.Context, team string, limit int, cursor string) ([]Secret, string, error) {
	var c conditions
	c.add("team = ?", team)
	p := page{table: "secrets", column: "created_at", ascending: true, limit: limit, cursor: cursor}
	return queryPage(ctx, s, p, c, func(secret Secret) (time.Time, string) { return secret.CreatedAt, secret.ID })
}

// DeleteSecret removes a secret, if it exists.
func (s *Store) DeleteSecret(ctx context.Context, id string) error {
	return s.exec(ctx, `DELETE FROM secrets WHERE id = $1`, id)
}

// sealingKeyRow names the row of cluster_secrets that holds the id of the key in use. One machine has that table too.
const sealingKeyRow = "sealing key id"

// SealingKeyID returns the id of the key that the records are sealed with. If none is noted yet, it notes proposed.
func (s *Store) SealingKeyID(ctx context.Context, proposed string) (string, error) {
	return s.ClusterSecret(ctx, sealingKeyRow, proposed)
}

// SetSealingKeyID notes that another key is in use.
func (s *Store) SetSealingKeyID(ctx context.Context, id string) error {
	return s.exec(ctx, `UPDATE cluster_secrets SET secret = $2 WHERE name = $1`, sealingKeyRow, id)
}

// SealVariables seals the variables that this host's sandboxes and snapshots hold in clear, as schemas before 15 did.
// It must come before any of them is in use.
func (s *Store) SealVariables(ctx context.Context, seal func(string) string) error {
	// The patterns only spare the parsing of records that have no variables, or have sealed ones.
	const candidates = ` WHERE worker = $1 AND record LIKE '%},"env":{%' AND record NOT LIKE '%u0000sealed.%'`
	sealed := 0
	sealAll := func(env map[string]string) (changed bool) {
		before := maps.Clone(env)
		sandbox.SealValues(env, seal)
		changed = !maps.Equal(before, env)
		if changed {
			sealed++
		}
		return changed
	}
	err := s.tx(ctx, func(tx *sql.Tx) error {
		// The update locks the rows against a claim or a rename by another worker.
		const lock = ` SET team = team` + candidates + ` RETURNING record`
		sandboxes, err := queryIn(ctx, tx, scanJSON[sandbox.Sandbox], `UPDATE sandboxes`+lock, s.worker)
		for _, sb := range sandboxes {
			if err == nil && sealAll(sb.Env) {
				err = putSandbox(ctx, tx, &sb, false)
			}
		}
		if err != nil {
			return err
		}
		snapshots, err := queryIn(ctx, tx, scanJSON[sandbox.Snapshot], `UPDATE snapshots`+lock, s.worker)
		for _, snap := range snapshots {
			if err == nil && sealAll(snap.Env) {
				err = putSnapshot(ctx, tx, &snap)
			}
		}
		return err
	})
	if err == nil && sealed > 0 && !s.shared {
		_ = s.exec(ctx, `VACUUM`) // It drops the clear text in SQLite's free pages. A full disk must not stop the start.
	}
	return err
}
