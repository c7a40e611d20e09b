package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"strings"
	"time"

	"torpor/internal/sandbox"
)

func putSandbox(ctx context.Context, tx *sql.Tx, sb *sandbox.Sandbox, labels bool) error {
	record, err := json.Marshal(sb)
	if err != nil {
		return err
	}
	due := sql.NullInt64{Int64: sb.DueAt().UnixMicro(), Valid: !sb.State.Live() && !sb.DueAt().IsZero()}
	_, err = tx.ExecContext(ctx, `
		INSERT INTO sandboxes (id, team, name, state, held, hidden, placed, template_id, template_name, started_at, due_at, record, worker, fence, movable)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
		ON CONFLICT (id) DO UPDATE SET name = $3, state = $4, held = $5, placed = $7, template_id = $8,
			template_name = $9, started_at = $10, due_at = $11, record = $12, worker = $13, fence = $14, movable = $15`,
		sb.ID, sb.Team, nullIfEmpty(sb.Name), sb.State, sb.Hold != sandbox.HoldNone, sb.Hidden, sb.Host.Instance != "",
		sb.Image.TemplateID, sb.Image.Name, sb.StartedAt.UnixMicro(), due, string(record), sb.Owner.Worker, sb.Owner.Fence, sb.Movable())
	if err != nil || !labels {
		return err
	}
	if err := noteAccount(ctx, tx, *sb); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `DELETE FROM sandbox_labels WHERE sandbox_id = $1`, sb.ID); err != nil {
		return err
	}
	for key, value := range sb.Labels {
		if _, err := tx.ExecContext(ctx, `INSERT INTO sandbox_labels (sandbox_id, key, value) VALUES ($1, $2, $3)`, sb.ID, key, value); err != nil {
			return err
		}
	}
	return nil
}

// Sandbox finds a sandbox by id in any team, or else by name in the given one.
func (s *Store) Sandbox(ctx context.Context, team, ref string) (sandbox.Sandbox, bool, error) {
	return byIDOrName[sandbox.Sandbox](ctx, s, "sandboxes", team, ref)
}

func byIDOrName[T any](ctx context.Context, s *Store, table, team, ref string) (record T, found bool, err error) {
	records, err := queryAll(ctx, s, scanJSON[T], `SELECT record FROM `+table+` WHERE id = $1`, ref)
	if err == nil && len(records) == 0 && team != "" {
		records, err = queryAll(ctx, s, scanJSON[T], `SELECT record FROM `+table+` WHERE team = $1 AND name = $2`, team, ref)
	}
	if err != nil || len(records) == 0 {
		return record, false, err
	}
	return records[0], true, nil
}

// likeEscaper makes a text stand for itself in a LIKE pattern whose escape is "!".
var likeEscaper = strings.NewReplacer("!", "!!", "%", "!%", "_", "!_")

// Sandboxes returns one page, and the cursor of the next if there is one.
func (s *Store) Sandboxes(ctx context.Context, f sandbox.Filter) ([]sandbox.Sandbox, string, error) {
	var c conditions
	c.addIfSet("team", f.Team)
	if len(f.States) > 0 {
		states := make([]any, len(f.States))
		for i, state := range f.States {
			states[i] = state
		}
		c.add("state IN (?"+strings.Repeat(", ?", len(states)-1)+")", states...)
	}
	if f.Held != nil {
		c.add("held = ?", *f.Held)
	}
	c.add("NOT hidden")
	if f.Template != "" {
		c.add("? IN (template_id, template_name)", f.Template)
	}
	if !f.StartedAfter.IsZero() {
		c.add("started_at >= ?", f.StartedAfter.UnixMicro())
	}
	if len(f.Labels) > sandbox.MaxLabels {
		return nil, "", sandbox.Errorf(sandbox.Invalid, "a filter takes at most %d labels", sandbox.MaxLabels)
	}
	for key, value := range f.Labels {
		c.add("EXISTS (SELECT 1 FROM sandbox_labels WHERE sandbox_id = sandboxes.id AND key = ? AND value = ?)", key, value)
	}
	for _, word := range f.Words {
		pattern := "%" + likeEscaper.Replace(word) + "%"
		c.add(`(LOWER(id || ' ' || COALESCE(name, '') || ' ' || template_name) LIKE LOWER(?) ESCAPE '!' OR EXISTS (
			SELECT 1 FROM sandbox_labels WHERE sandbox_id = sandboxes.id AND LOWER(key || '=' || value) LIKE LOWER(?) ESCAPE '!'))`, pattern, pattern)
	}
	p := page{table: "sandboxes", column: "started_at", ascending: f.Ascending, limit: f.Limit, cursor: f.Cursor}
	return queryPage(ctx, s, p, c, func(sb sandbox.Sandbox) (time.Time, string) { return sb.StartedAt, sb.ID })
}

// PlacedSandboxes returns the sandboxes that may have a guest on the host, and the hidden ones.
func (s *Store) PlacedSandboxes(ctx context.Context) ([]sandbox.Sandbox, error) {
	return queryAll(ctx, s, scanJSON[sandbox.Sandbox], `SELECT record FROM sandboxes WHERE worker = $1 AND (placed OR hidden)`, s.worker)
}

// DueSandboxes returns the ids of this host's sleepers whose clocks need attention.
func (s *Store) DueSandboxes(ctx context.Context, now time.Time) ([]string, error) {
	return queryAll(ctx, s, scanValue[string], `SELECT id FROM sandboxes WHERE due_at <= $1 AND worker = $2 ORDER BY due_at LIMIT $3`,
		now.UnixMicro(), s.worker, MaxPage)
}
