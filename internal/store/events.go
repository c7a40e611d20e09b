package store

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"torpor/internal/sandbox"
)

const eventColumns = "seq, time, sandbox_id, team, type, from_state, to_state, cause, duration_us, error, detail, key_id"

// addEvents should come last in its transaction. Readers keep a cursor into the events, so all workers'
// events must be committed in the order of their numbers, one transaction at a time.
func (s *Store) addEvents(ctx context.Context, tx *sql.Tx, events []sandbox.Event) error {
	if len(events) == 0 {
		return nil
	}
	if err := s.exclude(ctx, tx, "events"); err != nil {
		return err
	}
	for _, e := range events {
		_, err := tx.ExecContext(ctx, `INSERT INTO events (`+eventColumns+`, worker)
			VALUES ((SELECT COALESCE(MAX(seq), 0) + 1 FROM events), $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)`,
			e.Time.UnixMicro(), e.SandboxID, e.Team, e.Type, e.From, e.To, e.Cause, e.Duration.Microseconds(), e.Error, e.Detail, e.Key, s.worker)
		if err != nil {
			return err
		}
	}
	return nil
}

// Events returns at most MaxPage events, oldest first.
func (s *Store) Events(ctx context.Context, f sandbox.EventFilter) ([]sandbox.Event, error) {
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

// NewEvents returns a channel that closes when events are next stored. Take it before reading.
func (s *Store) NewEvents() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newEvents
}

func (s *Store) announceEvents() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.newEvents)
	s.newEvents = make(chan struct{})
}

// CatchUp has NewEvents announce now what other workers have stored, rather than in a moment.
func (s *Store) CatchUp(ctx context.Context) error {
	if !s.shared {
		return nil
	}
	var seq int64
	if err := s.read.QueryRowContext(ctx, `SELECT COALESCE(MAX(seq), 0) FROM events`).Scan(&seq); err != nil {
		return s.explain(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if seq > s.seenSeq {
		close(s.newEvents)
		s.seenSeq, s.newEvents = seq, make(chan struct{})
	}
	return nil
}
