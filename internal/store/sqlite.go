package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // the driver

	"torpor/internal/base/durable"
)

const maxReaders = 4

// Open opens or creates the database of one machine, and migrates it to the current schema.
func Open(ctx context.Context, path string) (*Store, error) {
	base := (&url.URL{Scheme: "file", Path: path}).String() + "?_pragma=busy_timeout(10000)"
	write, err := sql.Open("sqlite", base+"&_txlock=immediate&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=foreign_keys(1)")
	if err != nil {
		return nil, fmt.Errorf("open database: %w", err)
	}
	// Writers queue for the one connection, rather than poll SQLite's lock.
	write.SetMaxOpenConns(1)
	backUp := func(schema int64) error {
		to := fmt.Sprintf("%s.schema-%d", path, schema)
		if err := copyDatabase(ctx, write, to); err != nil {
			return fmt.Errorf("it was not migrated, because it could not first be copied to %s: %w", to, err)
		}
		return nil
	}
	if err := migrate(ctx, goose.DialectSQLite3, write, backUp); err != nil {
		return nil, errors.Join(fmt.Errorf("database %s: %w", path, err), write.Close())
	}
	read, err := sql.Open("sqlite", base+"&_pragma=query_only(1)")
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open database: %w", err), write.Close())
	}
	read.SetMaxOpenConns(maxReaders)
	read.SetMaxIdleConns(maxReaders)
	return &Store{
		read: read, write: write, lease: write, newEvents: make(chan struct{}), stop: func() {},
		now: `CAST(unixepoch('subsec') * 1000000 AS BIGINT)`,
	}, nil
}

// copyDatabase writes all of a database, with what its write-ahead log holds, to one file. That
// appears whole or not at all.
func copyDatabase(ctx context.Context, db *sql.DB, to string) error {
	partial := to + ".partial"
	defer os.Remove(partial)
	// The file is made here so that only root can read the tokens in it.
	if err := os.WriteFile(partial, nil, 0o600); err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, `VACUUM INTO $1`, partial); err != nil {
		return err
	}
	if err := durable.Sync(partial); err != nil {
		return err
	}
	return durable.Rename(partial, to)
}
