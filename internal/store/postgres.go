package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/pressly/goose/v3"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
)

const (
	maxConnections = 12
	retryInterval  = 250 * time.Millisecond
	// maxTries bounds the connections that one call may lose.
	maxTries = 3
)

// OpenPostgres opens the database of a cluster for one of its workers, and migrates it.
func OpenPostgres(ctx context.Context, url, worker string) (*Store, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil { // The error's text may contain the password.
		return nil, sandbox.Errorf(sandbox.Invalid, "the database's URL is not valid: write postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	db := newPool(config, maxConnections)
	s := &Store{
		read: db, write: db, lease: newPool(config, 1), shared: true, worker: worker, newEvents: make(chan struct{}), stop: func() {},
		now: `CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000 AS BIGINT)`,
	}
	unlock, err := s.Lock(ctx, "migrate")
	if err == nil {
		err = migrate(ctx, goose.DialectPostgres, db, func(int64) error { return nil }) // The operator backs up PostgreSQL.
		unlock()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("database %s on %s: %w", config.Database, config.Host, s.explain(err)), s.Close())
	}
	polling, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { s.pollEvents(polling) })
	s.stop = func() { stop(); running.Wait() }
	return s, nil
}

// Lock keeps other workers from a job until unlock, or until this one loses its connection. On one
// machine it does nothing.
func (s *Store) Lock(ctx context.Context, job string) (unlock func(), err error) {
	if !s.shared {
		return func() {}, nil
	}
	for {
		conn, err := s.write.Conn(ctx)
		if err != nil {
			return nil, s.explain(err)
		}
		// Ending the session is the one way to unlock that cannot fail.
		end := func() { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }
		var locked bool
		if err := conn.QueryRowContext(ctx, `SELECT pg_try_advisory_lock($1)`, lockKey(job)).Scan(&locked); err != nil {
			end()
			return nil, s.explain(err)
		} else if locked {
			return end, nil
		}
		_ = conn.Close()
		if !wait.For(ctx, retryInterval) {
			return nil, ctx.Err()
		}
	}
}

// exclude makes the transactions that give the same name run one at a time from here on.
func (s *Store) exclude(ctx context.Context, tx *sql.Tx, name string) error {
	if !s.shared {
		return nil
	}
	_, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock($1)`, lockKey(name))
	return err
}

// share keeps the transactions that exclude a name from overlapping this one.
func (s *Store) share(ctx context.Context, tx *sql.Tx, name string) error {
	if !s.shared {
		return nil
	}
	_, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock_shared($1)`, lockKey(name))
	return err
}

func lockKey(name string) int64 {
	hash := fnv.New64a()
	_, _ = io.WriteString(hash, "torpor/"+name)
	return int64(hash.Sum64() >> 1)
}

// retrying makes a call again if it has lost its connection, and explains its error. It does not wait for
// a server that takes no connections.
func (s *Store) retrying(ctx context.Context, call func() error) error {
	for tries := 1; ; tries++ {
		err := call()
		if !s.shared || !isOutage(err) || ctx.Err() != nil {
			return s.explain(err)
		}
		s.dropIdleConnections()
		if _, refused := errors.AsType[*pgconn.ConnectError](err); refused || tries == maxTries {
			return s.explain(err)
		}
	}
}

// dropIdleConnections follows the loss of one connection. The others lead to the same server, and each
// could take answerTimeout to fail.
func (s *Store) dropIdleConnections() {
	s.write.SetMaxIdleConns(0)
	s.write.SetMaxIdleConns(maxConnections)
}

var errOutage = sandbox.Errorf(sandbox.Unavailable, "the cluster's database, PostgreSQL, cannot be reached: try again shortly")

// explain gives an outage an error that is fit for users.
func (s *Store) explain(err error) error {
	if !s.shared || !isOutage(err) || errors.Is(err, errOutage) {
		return err
	}
	return fmt.Errorf("%w (%w)", errOutage, err)
}

func isOutage(err error) bool {
	if err == nil || errors.Is(err, context.Canceled) {
		return false
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		// These are a broken connection, a lack of resources, a shutdown, and a standby or an idle limit.
		return slices.Contains([]string{"08", "53", "57"}, refusal.Code[:2]) || refusal.Code == readOnlyCode || refusal.Code == "25P03"
	}
	_, network := errors.AsType[net.Error](err)
	lost := []error{errOutage, driver.ErrBadConn, io.ErrUnexpectedEOF, pgconn.ErrConnClosed}
	return network || pgconn.SafeToRetry(err) || slices.ContainsFunc(lost, func(kind error) bool { return errors.Is(err, kind) })
}
