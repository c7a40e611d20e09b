package store

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"torpor/internal/sandbox"
)

// Volume is the record of a shared folder.
type Volume struct {
	ID, Team, Name string
	// Token is the seed from which package auth computes the tokens that open the volume's contents.
	Token     string
	SizeBytes int64
	// S3 is the address of the bucket behind the volume, or "" for a local one.
	S3        string
	CreatedAt time.Time
}

// AddVolume stores a volume that is not yet ready. A name that is taken gives sandbox.Conflict.
func (s *Store) AddVolume(ctx context.Context, v Volume) error {
	added, err := s.execOnce(ctx, `
		INSERT INTO volumes (id, team, name, token, size_bytes, s3, ready, created_at)
		VALUES ($1, $2, $3, $4, $5, $6, FALSE, $7) ON CONFLICT (team, name) DO NOTHING`,
		v.ID, v.Team, v.Name, v.Token, v.SizeBytes, v.S3, v.CreatedAt.UnixMicro())
	if err != nil {
		return fmt.Errorf("add volume: %w", err)
	}
	if added > 0 {
		return nil
	}
	return sandbox.Errorf(sandbox.Conflict, "a volume named %q exists already: use it, or choose another name", v.Name)
}

// SetVolumeReady shows or hides a volume.
func (s *Store) SetVolumeReady(ctx context.Context, id string, ready bool) error {
	if _, err := s.execOnce(ctx, `UPDATE volumes SET ready = $1 WHERE id = $2`, ready, id); err != nil {
		return fmt.Errorf("update volume: %w", err)
	}
	return nil
}

// RemoveVolume deletes a volume's record.
func (s *Store) RemoveVolume(ctx context.Context, id string) error {
	if _, err := s.execOnce(ctx, `DELETE FROM volumes WHERE id = $1`, id); err != nil {
		return fmt.Errorf("remove volume: %w", err)
	}
	return nil
}

// VolumeFilter selects volumes. Empty strings match all.
type VolumeFilter struct {
	Team, ID, Name string
	// Unready selects the volumes that are not ready, in place of those that are.
	Unready bool
}

// Volumes returns volumes in order of name.
func (s *Store) Volumes(ctx context.Context, filter VolumeFilter) ([]Volume, error) {
	var c conditions
	c.add("ready = ?", !filter.Unready)
	c.addIfSet("team", filter.Team)
	c.addIfSet("id", filter.ID)
	c.addIfSet("name", filter.Name)
	scan := func(rows *sql.Rows) (v Volume, err error) {
		var created int64
		err = rows.Scan(&v.ID, &v.Team, &v.Name, &v.Token, &v.SizeBytes, &v.S3, &created)
		v.CreatedAt = time.UnixMicro(created).UTC()
		return v, err
	}
	query := `SELECT id, team, name, token, size_bytes, s3, created_at FROM volumes` + c.where() + ` ORDER BY name, team`
	volumes, err := queryAll(ctx, s, scan, query, c.args...)
	if err != nil {
		return nil, fmt.Errorf("list volumes: %w", err)
	}
	return volumes, nil
}

// VolumeUsers returns, by volume id, the ids of a team's sandboxes that mount it, whatever their state.
func (s *Store) VolumeUsers(ctx context.Context, team string) (map[string][]string, error) {
	sandboxes, err := queryAll(ctx, s, scanJSON[sandbox.Sandbox],
		`SELECT record FROM sandboxes WHERE team = $1 AND record LIKE '%"mounts":%'`, team)
	if err != nil {
		return nil, fmt.Errorf("find volume users: %w", err)
	}
	users := map[string][]string{}
	for _, sb := range sandboxes {
		for _, mount := range sb.Mounts {
			users[mount.VolumeID] = append(users[mount.VolumeID], sb.ID)
		}
	}
	for _, ids := range users {
		slices.Sort(ids)
	}
	return users, nil
}
