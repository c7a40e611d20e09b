package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"torpor/internal/sandbox"
)

// Webhook is a URL that is sent a team's events.
type Webhook struct {
	ID     string
	Team   string
	URL    string
	Secret string
	// Types is empty when every type is wanted.
	Types     []sandbox.EventType
	CreatedAt time.Time

	// EventSeq is the last event that was delivered, dropped or passed over.
	EventSeq  int64
	Delivered int64
	Dropped   int64
	// Failures counts the attempts that have failed since the last success.
	Failures  int
	RetryAt   time.Time
	LastError string
}

// AddWebhook stores a webhook that is owed the events from now on, unless its team has limit already.
func (s *Store) AddWebhook(ctx context.Context, hook Webhook, limit int) (Webhook, error) {
	types, err := json.Marshal(hook.Types)
	if err != nil {
		return Webhook{}, fmt.Errorf("encode types: %w", err)
	}
	if err := s.CatchUp(ctx); err != nil {
		return Webhook{}, err
	}
	err = s.tx(ctx, func(tx *sql.Tx) error {
		if err := s.exclude(ctx, tx, "webhooks/"+hook.Team); err != nil {
			return err
		}
		var count int
		if err := tx.QueryRowContext(ctx, `SELECT COUNT(*) FROM webhooks WHERE team = $1`, hook.Team).Scan(&count); err != nil {
			return fmt.Errorf("count webhooks: %w", err)
		}
		if count >= limit {
			return sandbox.Errorf(sandbox.Conflict, "a team may have %d webhooks: remove one with `torpor webhook rm`", limit)
		}
		if err := tx.QueryRowContext(ctx, `INSERT INTO webhooks (id, team, url, secret, types, created_at, event_seq)
			VALUES ($1, $2, $3, $4, $5, $6, (SELECT COALESCE(MAX(seq), 0) FROM events)) RETURNING event_seq`,
			hook.ID, hook.Team, hook.URL, hook.Secret, string(types), hook.CreatedAt.UnixMicro()).Scan(&hook.EventSeq); err != nil {
			return fmt.Errorf("add webhook: %w", err)
		}
		return nil
	})
	return hook, err
}

// Webhooks returns a team's webhooks or, if team is empty, all, oldest first.
func (s *Store) Webhooks(ctx context.Context, team string) ([]Webhook, error) {
	return queryAll(ctx, s, func(row *sql.Rows) (hook Webhook, err error) {
		var (
			types          []byte
			created, retry int64
		)
		if err := row.Scan(&hook.ID, &hook.Team, &hook.URL, &hook.Secret, &types, &created,
			&hook.EventSeq, &hook.Delivered, &hook.Dropped, &hook.Failures, &retry, &hook.LastError); err != nil {
			return hook, err
		}
		hook.CreatedAt = time.UnixMicro(created)
		if retry > 0 {
			hook.RetryAt = time.UnixMicro(retry)
		}
		err = json.Unmarshal(types, &hook.Types)
		return hook, err
	}, `SELECT id, team, url, secret, types, created_at, event_seq, delivered, dropped, failures, retry_at, last_error
		FROM webhooks WHERE $1 = '' OR team = $1 ORDER BY created_at, id`, team)
}

// SaveWebhookProgress stores the fields from EventSeq on.
func (s *Store) SaveWebhookProgress(ctx context.Context, hook Webhook) error {
	if err := s.exec(ctx, `UPDATE webhooks SET event_seq = $1, delivered = $2, dropped = $3, failures = $4,
		retry_at = $5, last_error = $6 WHERE id = $7`,
		hook.EventSeq, hook.Delivered, hook.Dropped, hook.Failures, max(hook.RetryAt.UnixMicro(), 0), hook.LastError, hook.ID); err != nil {
		return fmt.Errorf("save webhook: %w", err)
	}
	return nil
}

// DeleteWebhook removes a webhook, if it exists.
func (s *Store) DeleteWebhook(ctx context.Context, id string) error {
	if err := s.exec(ctx, `DELETE FROM webhooks WHERE id = $1`, id); err != nil {
		return fmt.Errorf("delete webhook: %w", err)
	}
	return nil
}
