package store

import (
	"context"
	"fmt"
	"time"

	"torpor/internal/base/wait"
)

// Readers keep a cursor into the events, so events must appear in the order of their numbers. In a
// cluster a commit therefore leaves its events in new_events, with no number, and waits for no other
// commit. Whichever worker looks next numbers all that it finds there, in one step.

// eventPollInterval is how late another worker's events are noticed. A worker's own wait at most half of it.
const eventPollInterval = 200 * time.Millisecond

// numberEvents is one statement, so a worker that is far away or cut off holds the lock no longer than
// any other. It keeps the events of a commit together. Workers of schema 12 take that lock to add events directly.
var numberEvents = `DO $$ BEGIN
	%s;
	WITH moved AS (DELETE FROM new_events RETURNING *, xmin::text AS commit_id),
		grouped AS (SELECT *, MIN(id) OVER (PARTITION BY commit_id) AS first_id FROM moved)
	INSERT INTO events (seq, ` + eventFields + `, worker)
	SELECT (SELECT COALESCE(MAX(seq), 0) FROM events) + row_number() OVER (ORDER BY first_id, id), ` + eventFields + `, worker FROM grouped;
END $$`

var (
	numberInTurn     = fmt.Sprintf(numberEvents, fmt.Sprintf(`PERFORM pg_advisory_xact_lock(%d)`, lockKey("events")))
	numberUnlessBusy = fmt.Sprintf(numberEvents, fmt.Sprintf(`IF NOT pg_try_advisory_xact_lock(%d) THEN RETURN; END IF`, lockKey("events")))
)

// NewEvents returns a channel that closes when events are next stored or numbered. Take it before reading.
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

// CatchUp numbers the events that any worker has stored so far, and has NewEvents announce them now
// rather than in a moment.
func (s *Store) CatchUp(ctx context.Context) error {
	if !s.shared {
		return nil
	}
	return s.catchUp(ctx, numberInTurn)
}

func (s *Store) catchUp(ctx context.Context, number string) error {
	var seq int64
	var waiting bool
	look := func() error {
		return s.queryRow(ctx, `SELECT (SELECT COALESCE(MAX(seq), 0) FROM events), (SELECT MIN(id) FROM new_events) IS NOT NULL`, nil, &seq, &waiting)
	}
	err := look()
	if err == nil && waiting {
		if err = s.exec(ctx, number); err == nil {
			err = look()
		}
	}
	if err == nil && s.seenSeq.Swap(seq) != seq {
		s.announceEvents()
	}
	return err
}

// pollEvents numbers and announces events until ctx ends.
func (s *Store) pollEvents(ctx context.Context) {
	for stored := s.NewEvents(); wait.For(ctx, eventPollInterval/2); {
		select {
		case <-stored:
		case <-time.After(eventPollInterval / 2):
		case <-ctx.Done():
		}
		stored = s.NewEvents()
		_ = s.catchUp(ctx, numberUnlessBusy) // The next round tries again.
	}
}
