package store

import (
	"context"
	"database/sql"
	"fmt"

	"torpor/internal/sandbox"
)

// Commit is a set of changes that are stored together or not at all.
type Commit struct {
	// Sandbox and Snapshot are inserted or replaced. The files that they name stop being leftovers.
	Sandbox  *sandbox.Sandbox
	Snapshot *sandbox.Snapshot
	// Unnamed is a snapshot that gives up its name to Snapshot.
	Unnamed *sandbox.Snapshot
	// Labels also rewrites the index of Sandbox's labels.
	Labels bool

	DeleteSandbox  string
	DeleteSnapshot string

	Events []sandbox.Event
	// Leftovers are files about to be made, or no longer needed.
	Leftovers []File
}

// File names a disk or a memory image.
type File struct {
	Kind FileKind
	Name string
}

// FileKind says where a File lives.
type FileKind string

// The kinds of File.
const (
	DiskFile   FileKind = "disk"
	MemoryFile FileKind = "memory"
)

// Files lists what saved names, and further disks. Empty names are left out.
func Files(saved sandbox.Saved, disks ...string) []File {
	var files []File
	for _, name := range append(disks, saved.Disk) {
		if name != "" {
			files = append(files, File{DiskFile, name})
		}
	}
	if saved.Memory != "" {
		files = append(files, File{MemoryFile, saved.Memory})
	}
	return files
}

// Apply stores a commit.
func (s *Store) Apply(ctx context.Context, c Commit) error {
	if err := s.tx(ctx, func(tx *sql.Tx) error { return apply(ctx, tx, c) }); err != nil {
		return fmt.Errorf("store records: %w", err)
	}
	if len(c.Events) > 0 {
		s.announceEvents()
	}
	return nil
}

func apply(ctx context.Context, tx *sql.Tx, c Commit) error {
	for _, file := range c.Leftovers {
		if _, err := tx.ExecContext(ctx, `INSERT INTO leftovers (kind, name) VALUES ($1, $2) ON CONFLICT DO NOTHING`, file.Kind, file.Name); err != nil {
			return err
		}
	}
	if c.DeleteSandbox != "" {
		if _, err := tx.ExecContext(ctx, `DELETE FROM sandboxes WHERE id = $1`, c.DeleteSandbox); err != nil {
			return err
		}
	}
	if c.DeleteSnapshot != "" {
		if _, err := tx.ExecContext(ctx, `DELETE FROM snapshots WHERE id = $1`, c.DeleteSnapshot); err != nil {
			return err
		}
	}
	var claimed []File
	if c.Sandbox != nil {
		if err := putSandbox(ctx, tx, c.Sandbox, c.Labels); err != nil {
			return err
		}
		claimed = Files(c.Sandbox.Saved, c.Sandbox.Scratch)
	}
	if c.Unnamed != nil {
		if err := putSnapshot(ctx, tx, c.Unnamed); err != nil {
			return err
		}
	}
	if c.Snapshot != nil {
		if err := putSnapshot(ctx, tx, c.Snapshot); err != nil {
			return err
		}
		claimed = append(claimed, Files(c.Snapshot.Saved)...)
	}
	if err := forgetLeftovers(ctx, tx, claimed); err != nil {
		return err
	}
	return addEvents(ctx, tx, c.Events)
}

// Leftovers lists the files that no record names.
func (s *Store) Leftovers(ctx context.Context) ([]File, error) {
	return queryAll(ctx, s, func(rows *sql.Rows) (file File, err error) {
		err = rows.Scan(&file.Kind, &file.Name)
		return file, err
	}, `SELECT kind, name FROM leftovers`)
}

// ForgetLeftovers records that the files have been removed.
func (s *Store) ForgetLeftovers(ctx context.Context, files []File) error {
	return s.tx(ctx, func(tx *sql.Tx) error { return forgetLeftovers(ctx, tx, files) })
}

func forgetLeftovers(ctx context.Context, tx *sql.Tx, files []File) error {
	for _, file := range files {
		if _, err := tx.ExecContext(ctx, `DELETE FROM leftovers WHERE kind = $1 AND name = $2`, file.Kind, file.Name); err != nil {
			return err
		}
	}
	return nil
}
