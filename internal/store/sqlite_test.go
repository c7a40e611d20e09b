package store

import (
	"database/sql"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/pressly/goose/v3"
)

func migrator(t *testing.T, path string) (*goose.Provider, *sql.DB) {
	t.Helper()
	db := must(sql.Open("sqlite", path+"?_pragma=journal_mode(WAL)"))(t)
	t.Cleanup(func() { check(t, db.Close()) })
	return must(goose.NewProvider(goose.DialectSQLite3, db, must(fs.Sub(migrations, "migrations"))(t)))(t), db
}

func TestSQLiteIsCopiedBeforeAMigration(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "db")
	// The connection stays open, so the rows are only in the write-ahead log, as after a crash.
	old, db := migrator(t, path)
	must(old.UpTo(ctx, 11))(t)
	must(db.ExecContext(ctx, `INSERT INTO archive_unsent_runs (id, revision) VALUES ('s', 7)`))(t)

	check(t, os.MkdirAll(path+".schema-11/in-the-way", 0o700))
	if _, err := Open(ctx, path); err == nil {
		t.Fatal("the database was opened although it could not be copied")
	}
	expect(t, "the schema after a failed copy", must(old.GetDBVersion(ctx))(t), int64(11))
	check(t, os.RemoveAll(path+".schema-11"))

	for range 2 {
		check(t, must(Open(ctx, path))(t).Close())
	}
	expect(t, "copies", must(filepath.Glob(path+".*"))(t), []string{path + ".schema-11"})
	expect(t, "mode", must(os.Stat(path+".schema-11"))(t).Mode(), fs.FileMode(0o600))
	copied, db := migrator(t, path+".schema-11")
	expect(t, "the copy's schema", must(copied.GetDBVersion(ctx))(t), int64(11))
	var revision int64
	check(t, db.QueryRowContext(ctx, `SELECT revision FROM archive_unsent_runs`).Scan(&revision))
	expect(t, "the copy's row", revision, int64(7))
}

func TestANewDatabaseIsNotCopied(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	check(t, must(Open(t.Context(), path))(t).Close())
	expect(t, "copies", len(must(filepath.Glob(path+".*"))(t)), 0)
}
