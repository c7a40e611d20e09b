package store

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"torpor/internal/sandbox"
)

// Key is an API key without its secret.
type Key struct {
	ID string
	// Hash is the SHA-256 of the secret, in hex, and Hint is the secret's last few characters.
	Hash, Hint string
	Name       string
	Team       string
	Role       sandbox.Role
	CreatedAt  time.Time
	RevokedAt  time.Time
	// SawSeeds marks a key from before keys had tokens of their own.
	SawSeeds bool
}

// Quota holds a team's limits. Zero means no limit.
type Quota struct {
	Awake        int
	CPUs         int
	MemoryBytes  int64
	StorageBytes int64
	// RequestRate is in requests a second.
	RequestRate int
}

// AddKey stores a new key.
func (s *Store) AddKey(ctx context.Context, key Key) error {
	_, err := s.execOnce(ctx, `INSERT INTO api_keys (id, hash, hint, name, team, role, created_at, saw_seeds) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
		key.ID, key.Hash, key.Hint, key.Name, key.Team, key.Role, key.CreatedAt.UnixMicro(), key.SawSeeds)
	if err != nil {
		return fmt.Errorf("add key: %w", err)
	}
	return nil
}

// Keys returns every key, revoked or not, oldest first.
func (s *Store) Keys(ctx context.Context) ([]Key, error) {
	return queryAll(ctx, s, func(rows *sql.Rows) (key Key, err error) {
		var created int64
		var revoked sql.NullInt64
		err = rows.Scan(&key.ID, &key.Hash, &key.Hint, &key.Name, &key.Team, &key.Role, &created, &revoked, &key.SawSeeds)
		key.CreatedAt = time.UnixMicro(created).UTC()
		if revoked.Valid {
			key.RevokedAt = time.UnixMicro(revoked.Int64).UTC()
		}
		return key, err
	}, `SELECT id, hash, hint, name, team, role, created_at, revoked_at, saw_seeds FROM api_keys ORDER BY created_at, id`)
}

// KeyChanges returns a number that grows whenever a key is added or revoked, which is all that can
// happen to one.
func (s *Store) KeyChanges(ctx context.Context) (int64, error) {
	return s.queryNumber(ctx, `SELECT COUNT(*) + COUNT(revoked_at) FROM api_keys`)
}

// RevokeKey marks a key as revoked. Its record stays, since events name it.
func (s *Store) RevokeKey(ctx context.Context, id string, at time.Time) error {
	if err := s.exec(ctx, `UPDATE api_keys SET revoked_at = $1 WHERE id = $2 AND revoked_at IS NULL`, at.UnixMicro(), id); err != nil {
		return fmt.Errorf("revoke key: %w", err)
	}
	return nil
}

// Quotas returns, by team, the quotas that were set.
func (s *Store) Quotas(ctx context.Context) (map[string]Quota, error) {
	quotas := map[string]Quota{}
	_, err := queryAll(ctx, s, func(rows *sql.Rows) (team string, err error) {
		var quota Quota
		err = rows.Scan(&team, &quota.Awake, &quota.CPUs, &quota.MemoryBytes, &quota.StorageBytes, &quota.RequestRate)
		quotas[team] = quota
		return team, err
	}, `SELECT team, awake, cpus, memory_bytes, storage_bytes, request_rate FROM quotas`)
	return quotas, err
}

// SetQuota replaces a team's quota.
func (s *Store) SetQuota(ctx context.Context, team string, quota Quota) error {
	err := s.exec(ctx, `
		INSERT INTO quotas (team, awake, cpus, memory_bytes, storage_bytes, request_rate) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (team) DO UPDATE SET awake = $2, cpus = $3, memory_bytes = $4, storage_bytes = $5, request_rate = $6`,
		team, quota.Awake, quota.CPUs, quota.MemoryBytes, quota.StorageBytes, quota.RequestRate)
	if err != nil {
		return fmt.Errorf("set quota: %w", err)
	}
	return nil
}
