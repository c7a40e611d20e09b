package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"torpor/internal/sandbox"
)

// TemplateRow is a template's JSON record, and what indexes it.
type TemplateRow struct {
	ID, Team, Name string
	Record         []byte
	Index          TemplateIndex
}

// LogLine is one line of a build's log.
type LogLine struct {
	Time                 time.Time
	Level, Step, Message string
}

// TemplateRecords returns the record of every template.
func (s *Store) TemplateRecords(ctx context.Context) ([][]byte, error) {
	return queryAll(ctx, s, scanValue[[]byte], `SELECT record FROM templates`)
}

// TeamTemplateRecords returns the records of at most limit of a team's templates, by name, from the first after that name.
func (s *Store) TeamTemplateRecords(ctx context.Context, team, after string, limit int) ([][]byte, error) {
	return queryAll(ctx, s, scanValue[[]byte], `SELECT record FROM templates WHERE team = $1 AND name > $2 ORDER BY name LIMIT $3`, team, after, limit)
}

// CountTemplates returns how many templates a team has.
func (s *Store) CountTemplates(ctx context.Context, team string) (int64, error) {
	return s.queryNumber(ctx, `SELECT COUNT(*) FROM templates WHERE team = $1`, team)
}

// NamedTemplateRecords returns the records of the template whose id is ref, and of the team's template named ref.
func (s *Store) NamedTemplateRecords(ctx context.Context, team, ref string) ([][]byte, error) {
	return queryAll(ctx, s, scanValue[[]byte], `SELECT record FROM templates WHERE id = $1 OR (team = $2 AND name = $1)`, ref, team)
}

// ErrChanged refuses a write that rests on a read which is no longer true. Read again, and retry.
var ErrChanged = errors.New("the record was changed meanwhile")

// SwapTemplate replaces a template whose record is still was, or adds one if was is empty. It drops
// the logs of the builds that the template has forgotten.
func (s *Store) SwapTemplate(ctx context.Context, was string, row TemplateRow, forgottenBuilds []string) error {
	query, args := `UPDATE templates SET record = $2 WHERE id = $1 AND record = $3`, []any{row.ID, string(row.Record), was}
	if was == "" {
		query, args = `INSERT INTO templates (id, record, team, name) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`, append(args[:2], row.Team, row.Name)
	}
	return s.tx(ctx, func(tx *sql.Tx) error {
		result, err := tx.ExecContext(ctx, query, args...)
		if err := wantRow(result, err, ErrChanged); err != nil {
			return err
		}
		if err := putTemplateIndex(ctx, tx, row); err != nil {
			return err
		}
		return deleteLogs(ctx, tx, forgottenBuilds)
	})
}

// DeleteTemplate removes a template whose record is still was, and the logs of its builds.
func (s *Store) DeleteTemplate(ctx context.Context, id, was string, builds []string) error {
	return s.tx(ctx, func(tx *sql.Tx) error {
		result, err := tx.ExecContext(ctx, `DELETE FROM templates WHERE id = $1 AND record = $2`, id, was)
		if err := wantRow(result, err, ErrChanged); err != nil {
			return err
		}
		return deleteLogs(ctx, tx, builds)
	})
}

func deleteLogs(ctx context.Context, tx *sql.Tx, builds []string) error {
	for _, id := range builds {
		if _, err := tx.ExecContext(ctx, `DELETE FROM build_logs WHERE build_id = $1`, id); err != nil {
			return err
		}
	}
	return nil
}

// AppendBuildLog adds lines to the end of a build's log.
func (s *Store) AppendBuildLog(ctx context.Context, buildID string, lines []LogLine) error {
	return s.tx(ctx, func(tx *sql.Tx) error {
		var next int
		if err := tx.QueryRowContext(ctx, `SELECT COALESCE(MAX(seq) + 1, 0) FROM build_logs WHERE build_id = $1`, buildID).Scan(&next); err != nil {
			return err
		}
		insert, err := tx.PrepareContext(ctx, `INSERT INTO build_logs (build_id, seq, time, level, step, message) VALUES ($1, $2, $3, $4, $5, $6)`)
		if err != nil {
			return err
		}
		defer func() { _ = insert.Close() }()
		for i, line := range lines {
			if _, err := insert.ExecContext(ctx, buildID, next+i, line.Time.UnixMicro(), line.Level, line.Step, line.Message); err != nil {
				return err
			}
		}
		return nil
	})
}

// BuildLog returns at most limit lines of a build's log, after skipping offset.
func (s *Store) BuildLog(ctx context.Context, buildID string, offset, limit int) ([]LogLine, error) {
	return queryAll(ctx, s, scanLogLine,
		`SELECT time, level, step, message FROM build_logs WHERE build_id = $1 AND seq >= $2 ORDER BY seq LIMIT $3`, buildID, offset, limit)
}

func scanLogLine(rows *sql.Rows) (line LogLine, err error) {
	var micros int64
	err = rows.Scan(&micros, &line.Level, &line.Step, &line.Message)
	line.Time = time.UnixMicro(micros).UTC()
	return line, err
}

// TemplateSnapshots returns the snapshots that were taken for templates.
func (s *Store) TemplateSnapshots(ctx context.Context) ([]sandbox.Snapshot, error) {
	return queryAll(ctx, s, scanJSON[sandbox.Snapshot], `SELECT record FROM snapshots WHERE reason = $1`, string(sandbox.ReasonTemplate))
}
