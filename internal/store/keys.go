package store

import (
	"context"
	"database/sql"
	"errors"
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
	_, err := s.write.ExecContext(ctx,
		`INSERT INTO api_keys (id, hash, hint, name, team, role, created_at) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
		key.ID, key.Hash, key.Hint, key.Name, key.Team, key.Role, key.CreatedAt.UnixMicro())
	if err != nil {
		return fmt.Errorf("add key: %w", err)
	}
	return nil
}

// Keys returns every key, revoked or not, oldest first.
func (s *Store) Keys(ctx context.Context) ([]Key, error) {
	rows, err := s.read.QueryContext(ctx,
		`SELECT id, hash, hint, name, team, role, created_at, revoked_at FROM api_keys ORDER BY created_at, id`)
	if err != nil {
		return nil, fmt.Errorf("list keys: %w", err)
	}
	defer rows.Close()
	var keys []Key
	for rows.Next() {
		var key Key
		var created int64
		var revoked sql.NullInt64
		if err := rows.Scan(&key.ID, &key.Hash, &key.Hint, &key.Name, &key.Team, &key.Role, &created, &revoked); err != nil {
			return nil, fmt.Errorf("read key: %w", err)
		}
		key.CreatedAt = time.UnixMicro(created).UTC()
		if revoked.Valid {
			key.RevokedAt = time.UnixMicro(revoked.Int64).UTC()
		}
		keys = append(keys, key)
	}
	return keys, rows.Err()
}

// RevokeKey marks a key as revoked. Its record stays, since events name it.
func (s *Store) RevokeKey(ctx context.Context, id string, at time.Time) error {
	_, err := s.write.ExecContext(ctx, `UPDATE api_keys SET revoked_at = $1 WHERE id = $2 AND revoked_at IS NULL`, at.UnixMicro(), id)
	if err != nil {
		return fmt.Errorf("revoke key: %w", err)
	}
	return nil
}

// Quota returns a team's quota, which is zero if none was set.
func (s *Store) Quota(ctx context.Context, team string) (Quota, error) {
	var quota Quota
	err := s.read.QueryRowContext(ctx,
		`SELECT awake, cpus, memory_bytes, storage_bytes, request_rate FROM quotas WHERE team = $1`, team).
		Scan(&quota.Awake, &quota.CPUs, &quota.MemoryBytes, &quota.StorageBytes, &quota.RequestRate)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return Quota{}, fmt.Errorf("read quota: %w", err)
	}
	return quota, nil
}

// SetQuota replaces a team's quota.
func (s *Store) SetQuota(ctx context.Context, team string, quota Quota) error {
	_, err := s.write.ExecContext(ctx, `
		INSERT INTO quotas (team, awake, cpus, memory_bytes, storage_bytes, request_rate) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (team) DO UPDATE SET awake = $2, cpus = $3, memory_bytes = $4, storage_bytes = $5, request_rate = $6`,
		team, quota.Awake, quota.CPUs, quota.MemoryBytes, quota.StorageBytes, quota.RequestRate)
	if err != nil {
		return fmt.Errorf("set quota: %w", err)
	}
	return nil
}
