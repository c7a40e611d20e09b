// Package store keeps Torpor's records: in SQLite on one machine, and in PostgreSQL for a cluster.
// Both run the same SQL, and times are stored as Unix microseconds.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/pressly/goose/v3"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store is safe for concurrent use. A write that returns nil has reached the disk.
type Store struct {
	// lease renews the worker's lease, which must not queue behind other writes.
	read, write, lease *sql.DB
	// shared means PostgreSQL, where other workers write at the same time.
	shared bool
	worker string
	// now is the SQL for the database's own time.
	now  string
	stop func()
	// leaseLength is the time.Duration of the worker's last renewal.
	leaseLength atomic.Int64

	// clock is as of the last renewal.
	clock atomic.Pointer[clockReading]
	slots slots
	// seenSeq is the last event that CatchUp has announced.
	seenSeq atomic.Int64

	mu        sync.Mutex
	newEvents chan struct{}
}

// Worker is the id of the worker that the store writes for. It is empty on one machine.
func (s *Store) Worker() string { return s.worker }

// Shared reports whether other workers use the same database.
func (s *Store) Shared() bool { return s.shared }

// migrate brings a database to the current schema. It calls backUp before it changes one that has an older schema.
func migrate(ctx context.Context, dialect goose.Dialect, db *sql.DB, backUp func(schema int64) error) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, db, files)
	if err != nil {
		return err
	}
	stored, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if stored > known {
		return fmt.Errorf("written by a newer Torpor (schema %d; this build knows %d): run that version or a later one", stored, known)
	}
	if stored > 0 && stored < known {
		if err := backUp(stored); err != nil {
			return err
		}
	}
	_, err = provider.Up(ctx)
	return err
}

// Close closes the database.
func (s *Store) Close() error {
	s.stop()
	return errors.Join(s.read.Close(), s.write.Close(), s.lease.Close())
}
