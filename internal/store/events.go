package store

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"torpor/internal/sandbox"
)

const (
	eventFields  = "time, sandbox_id, team, type, from_state, to_state, cause, duration_us, error, detail, key_id"
	eventColumns = "seq, " + eventFields
)

func (s *Store) addEvents(ctx context.Context, tx *sql.Tx, events []sandbox.Event) error {
	const values = `$1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12`
	insert := `INSERT INTO events (` + eventColumns + `, worker) VALUES ((SELECT COALESCE(MAX(seq), 0) + 1 FROM events), ` + values + `)`
	if s.shared {
		insert = `INSERT INTO new_events (` + eventFields + `, worker) VALUES (` + values + `)`
	}
	for _, e := range events {
		_, err := tx.ExecContext(ctx, insert,
			e.Time.UnixMicro(), e.SandboxID, e.Team, e.Type, e.From, e.To, e.Cause, e.Duration.Microseconds(), e.Error, e.Detail, e.Key, s.worker)
		if err != nil {
			return err
		}
	}
	return nil
}

// Events returns at most MaxPage events, oldest first, of all that were stored before the call.
func (s *Store) Events(ctx context.Context, f sandbox.EventFilter) ([]sandbox.Event, error) {
	if err := s.CatchUp(ctx); err != nil {
		return nil, err
	}
	return s.AnnouncedEvents(ctx, f)
}

// AnnouncedEvents is a cheaper Events, for a reader that follows NewEvents. It may lack those of the last moment.
func (s *Store) AnnouncedEvents(ctx context.Context, f sandbox.EventFilter) ([]sandbox.Event, error) {
	if f.Limit < 0 || f.Limit > MaxPage {
		return nil, sandbox.Errorf(sandbox.Invalid, "limit must be from 1 to %d", MaxPage)
	}
	if f.Limit == 0 {
		f.Limit = MaxPage
	}
	var c conditions
	c.addIfSet("sandbox_id", f.SandboxID)
	if f.SandboxID != "" {
		// The concatenation keeps the planner on the far narrower index by sandbox.
		c.addIfSet("team || ''", f.Team)
	} else {
		c.addIfSet("team", f.Team)
	}
	c.add("seq > ?", f.AfterSeq)
	if !f.Since.IsZero() {
		c.add("time >= ?", f.Since.UnixMicro())
	}
	order := "ASC"
	if f.Newest {
		order = "DESC"
	}
	query := fmt.Sprintf("SELECT %s FROM events%s ORDER BY seq %s LIMIT %d", eventColumns, c.where(), order, f.Limit)
	events, err := queryAll(ctx, s, scanEvent, query, c.args...)
	if f.Newest {
		slices.Reverse(events)
	}
	return events, err
}

// OwnEvents returns a page of the events that this worker stored, from after one number up to another.
func (s *Store) OwnEvents(ctx context.Context, after, upTo int64) ([]sandbox.Event, error) {
	return queryAll(ctx, s, scanEvent, `SELECT `+eventColumns+` FROM events
		WHERE worker = $1 AND worker <> '' AND seq > $2 AND seq <= $3 ORDER BY seq LIMIT $4`, s.worker, after, upTo, MaxPage)
}

func scanEvent(rows *sql.Rows) (e sandbox.Event, err error) {
	var at, duration int64
	err = rows.Scan(&e.Seq, &at, &e.SandboxID, &e.Team, &e.Type, &e.From, &e.To, &e.Cause, &duration, &e.Error, &e.Detail, &e.Key)
	e.Time, e.Duration = time.UnixMicro(at).UTC(), time.Duration(duration)*time.Microsecond
	return e, err
}

// DeleteEvents removes the events from before a time, but for those that the meter or a webhook has yet
// to read. It keeps the newest event, from which the next takes its number.
func (s *Store) DeleteEvents(ctx context.Context, before time.Time) error {
	// Times have no index, so the search ends at the first event that is too young. One from a wrong clock must not end it.
	return s.deleteInPages(ctx, `DELETE FROM events WHERE seq IN (SELECT seq FROM events e
		WHERE seq < COALESCE((SELECT seq FROM events WHERE time BETWEEN $1 AND `+s.now+` ORDER BY seq LIMIT 1), (SELECT MAX(seq) FROM events))
		AND time < $1 AND seq <= (SELECT event_seq FROM usage_progress)
		AND NOT EXISTS (SELECT 1 FROM webhooks w WHERE w.team = e.team AND w.event_seq < e.seq
			AND (w.types IN ('null', '[]') OR w.types LIKE '%"' || e.type || '"%'))
		ORDER BY seq LIMIT $2)`, before.UnixMicro(), MaxPage)
}
