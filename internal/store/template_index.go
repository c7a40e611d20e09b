package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// TemplateIndex is what queries need to know of a template's record.
type TemplateIndex struct {
	// Stamp is a piece of the record's text that no other version of the record has.
	Stamp                string
	CreatedAt, UpdatedAt time.Time
	// ExpiresAt, unless it is zero, is when Layers will be out of date even if the record is not changed.
	ExpiresAt  time.Time
	Unfinished int
	Layers     []TemplateLayer
}

// TemplateLayer is a template's hold on a layer, or on a snapshot.
type TemplateLayer struct {
	// Step is the key under which the layer is cached. It is empty if a tagged build cannot do without the layer.
	Step, ID string
	Bytes    int64
	MadeAt   time.Time
	// Origin says how the layer can be pulled again, if it can.
	Origin string
}

func putTemplateIndex(ctx context.Context, tx *sql.Tx, row TemplateRow) error {
	index := row.Index
	_, err := tx.ExecContext(ctx, `INSERT INTO template_index (id, owner, stamp, created_at, updated_at, unfinished, expires_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (id) DO UPDATE SET stamp = $3, updated_at = $5, unfinished = $6, expires_at = $7`,
		row.ID, row.Team, index.Stamp, index.CreatedAt.UnixMicro(), index.UpdatedAt.UnixMicro(), index.Unfinished,
		sql.NullInt64{Int64: index.ExpiresAt.UnixMicro(), Valid: !index.ExpiresAt.IsZero()})
	if err == nil {
		_, err = tx.ExecContext(ctx, `DELETE FROM template_layers WHERE template_id = $1`, row.ID)
	}
	for _, l := range index.Layers {
		if err != nil {
			break
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO template_layers (template_id, team, step, layer, bytes, made_at, origin) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
			row.ID, row.Team, l.Step, l.ID, l.Bytes, l.MadeAt.UnixMicro(), l.Origin)
	}
	return err
}

// IndexTemplates renews the index of those templates whose records are still as in rows.
func (s *Store) IndexTemplates(ctx context.Context, rows []TemplateRow) error {
	if len(rows) == 0 {
		return nil
	}
	return s.tx(ctx, func(tx *sql.Tx) error {
		for _, row := range rows {
			result, err := tx.ExecContext(ctx, `UPDATE templates SET record = record WHERE id = $1 AND record = $2`, row.ID, string(row.Record))
			if err = wantRow(result, err, ErrChanged); err == nil {
				err = putTemplateIndex(ctx, tx, row)
			}
			if err != nil && !errors.Is(err, ErrChanged) {
				return err
			}
		}
		return nil
	})
}

// UnindexedTemplateRecords returns a page, by id, of the records that were written without their index:
// by a recovery from the archive, or by an earlier version. It reads every record after that id.
func (s *Store) UnindexedTemplateRecords(ctx context.Context, after string) ([][]byte, error) {
	return queryAll(ctx, s, scanValue[[]byte], `SELECT t.record FROM templates t LEFT JOIN template_index i ON i.id = t.id
		WHERE t.id > $1 AND (i.id IS NULL OR t.record NOT LIKE '%' || i.stamp || '%') ORDER BY t.id LIMIT $2`, after, MaxPage)
}

// ExpiredTemplateRecords returns a page of the records whose index is out of date by now.
func (s *Store) ExpiredTemplateRecords(ctx context.Context, now time.Time) ([][]byte, error) {
	return queryAll(ctx, s, scanValue[[]byte],
		`SELECT record FROM template_index JOIN templates USING (id) WHERE expires_at IS NOT NULL AND expires_at <= $1 LIMIT $2`, now.UnixMicro(), MaxPage)
}

// UnfinishedTemplateRecords returns the records that hold a build which has not ended.
func (s *Store) UnfinishedTemplateRecords(ctx context.Context) ([][]byte, error) {
	return queryAll(ctx, s, scanValue[[]byte], `SELECT record FROM templates WHERE id IN (SELECT id FROM template_index WHERE unfinished > 0)`)
}

// NewestTemplateRecords returns one page of a team's records, newest first, and the cursor of the next.
func (s *Store) NewestTemplateRecords(ctx context.Context, team string, limit int, cursor string) ([][]byte, string, error) {
	var c conditions
	c.add("owner = ?", team)
	p := page{table: "template_index JOIN templates USING (id)", column: "created_at", limit: limit, cursor: cursor}
	found, next, err := queryPage(ctx, s, p, c, func(record json.RawMessage) (time.Time, string) {
		var t struct {
			ID        string    `json:"id"`
			CreatedAt time.Time `json:"createdAt"`
		}
		_ = json.Unmarshal(record, &t) // The caller parses the record too, and reports a bad one.
		return t.CreatedAt, t.ID
	})
	records := make([][]byte, len(found))
	for i, record := range found {
		records[i] = record
	}
	return records, next, err
}

// TemplatesVersion changes when a template is added, changed or deleted.
func (s *Store) TemplatesVersion(ctx context.Context) (string, error) {
	count, countErr := s.queryNumber(ctx, `SELECT COUNT(*) FROM template_index`)
	latest, err := s.queryNumber(ctx, `SELECT COALESCE(MAX(updated_at), 0) FROM template_index`)
	return fmt.Sprint(count, latest), errors.Join(countErr, err)
}

// StepLayer returns the layer that the step with that key made last.
func (s *Store) StepLayer(ctx context.Context, step string) (id string, found bool, err error) {
	ids, err := queryAll(ctx, s, scanValue[string], `SELECT layer FROM template_layers WHERE step = $1 ORDER BY made_at DESC LIMIT 1`, step)
	if len(ids) == 0 {
		return "", false, err
	}
	return ids[0], true, err
}

// TemplateLayers returns the ids of all that templates hold.
func (s *Store) TemplateLayers(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s, scanValue[string], `SELECT DISTINCT layer FROM template_layers`)
}

const notBuiltIn = `layer NOT IN (SELECT layer FROM template_layers WHERE team = '')`

// TeamLayersByAge returns the ids of what teams' templates hold, and the built-in ones do not. Those that a build used longest ago come first.
func (s *Store) TeamLayersByAge(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s, scanValue[string], `SELECT layer FROM template_layers WHERE layer <> '' AND `+notBuiltIn+` GROUP BY layer ORDER BY MAX(made_at)`)
}

// LayerOrigins returns the distinct origins that tagged builds give for a layer. An empty one is from a build that
// knows of none. There are none at all if the layer is only a cached step.
func (s *Store) LayerOrigins(ctx context.Context, id string) ([]string, error) {
	return queryAll(ctx, s, scanValue[string], `SELECT DISTINCT origin FROM template_layers WHERE layer = $1 AND step = ''`, id)
}

// TemplateBytes returns the size of the layers that a team's templates hold. A layer counts once,
// and those of the built-in templates not at all.
func (s *Store) TemplateBytes(ctx context.Context, team string) (int64, error) {
	return s.queryNumber(ctx, `SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM
		(SELECT MAX(bytes) AS bytes FROM template_layers WHERE team = $1 AND `+notBuiltIn+` GROUP BY layer) AS sizes`, team)
}
