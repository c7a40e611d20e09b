package store

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"torpor/internal/sandbox"
)

// tx commits what work does, or nothing. In PostgreSQL transactions overlap, so one that reads a
// row in order to change it must first lock it, by an UPDATE or with exclude. work runs again if
// its connection is lost.
func (s *Store) tx(ctx context.Context, work func(*sql.Tx) error) error {
	return s.retrying(ctx, func() error { return s.tryTx(ctx, work) })
}

func (s *Store) tryTx(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := s.write.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	slot, token := s.slots.take(), sandbox.NewToken()
	defer s.slots.free(slot)
	if s.shared {
		_, err = tx.ExecContext(ctx, `INSERT INTO commits (worker, slot, token) VALUES ($1, $2, $3)
			ON CONFLICT (worker, slot) DO UPDATE SET token = $3`, s.worker, slot, token)
	}
	if err == nil {
		err = work(tx)
	}
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		_ = tx.Rollback()
		return err
	}
	if err = tx.Commit(); err != nil && s.shared && awaitOutcome(func() (bool, error) { return s.holdsToken(ctx, slot, token) }) {
		return nil
	}
	return err
}

// holdsToken reports whether the transaction that wrote a token was committed. It asks with a write,
// which waits for that transaction to end. PostgreSQL's own ids would not do: a promoted standby
// gives those of lost transactions out again.
func (s *Store) holdsToken(ctx context.Context, slot int, token string) (held bool, err error) {
	ctx = context.WithoutCancel(ctx)
	err = s.retrying(ctx, func() error {
		return s.write.QueryRowContext(ctx, `INSERT INTO commits (worker, slot, token) VALUES ($1, $2, '')
			ON CONFLICT (worker, slot) DO UPDATE SET token = commits.token RETURNING token = $3`, s.worker, slot, token).Scan(&held)
	})
	return held, err
}

// awaitOutcome asks how a commit ended until it gets an answer. It has no time limit, because callers
// delete files after an error, which they must not do if a stored record names them.
func awaitOutcome(ask func() (committed bool, err error)) bool {
	for {
		if committed, err := ask(); err == nil {
			return committed
		}
		time.Sleep(retryInterval)
	}
}

// slots gives each open transaction a small number of its own, so that the table of commits does not grow.
type slots struct {
	mu     sync.Mutex
	count  int
	unused []int
}

func (s *slots) take() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unused) == 0 {
		s.count++
		return s.count
	}
	slot := s.unused[0]
	s.unused = s.unused[1:]
	return slot
}

func (s *slots) free(slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unused = append(s.unused, slot)
}
