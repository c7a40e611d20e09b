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
	// Snapshot takes its name from any other that has it.
	Sandbox  *sandbox.Sandbox
	Snapshot *sandbox.Snapshot
	// Fenced is the sandbox as its owner knows it. In a cluster the commit fails with sandbox.ErrMoved
	// unless that is still this worker, under the same fence.
	Fenced *sandbox.Sandbox
	// Labels also rewrites the index of Sandbox's labels, and tells the meter of them, its name and its size.
	Labels bool

	DeleteSandbox  string
	DeleteSnapshot string

	Events []sandbox.Event
	// Leftovers are files about to be made, or no longer needed.
	Leftovers []File

	// Moved tells another worker of files that are no longer its own. ForgetMoved is the id of one of this worker's.
	Moved       *MovedFiles
	ForgetMoved string
}

// File names a disk or a memory image.
type File struct {
	Kind FileKind `json:"kind"`
	Name string   `json:"name"`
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
	if err := s.tx(ctx, func(tx *sql.Tx) error { return s.apply(ctx, tx, c) }); err != nil {
		return fmt.Errorf("store records: %w", err)
	}
	if len(c.Events) > 0 {
		s.announceEvents()
	}
	return nil
}

func (s *Store) apply(ctx context.Context, tx *sql.Tx, c Commit) error {
	if err := s.checkFence(ctx, tx, c.Fenced); err != nil {
		return err
	}
	if err := s.changeMovedFiles(ctx, tx, c); err != nil {
		return err
	}
	for _, file := range c.Leftovers {
		_, err := tx.ExecContext(ctx, `INSERT INTO leftovers (kind, name, worker) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`,
			file.Kind, file.Name, s.worker)
		if err != nil {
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
	if c.Snapshot != nil {
		if err := freeName(ctx, tx, c.Snapshot); err != nil {
			return err
		}
		if err := putSnapshot(ctx, tx, c.Snapshot); err != nil {
			return err
		}
		claimed = append(claimed, Files(c.Snapshot.Saved)...)
	}
	if err := forgetLeftovers(ctx, tx, claimed); err != nil {
		return err
	}
	return s.addEvents(ctx, tx, c.Events)
}

// Leftovers lists the files of this host that no record names.
func (s *Store) Leftovers(ctx context.Context) ([]File, error) {
	return queryAll(ctx, s, func(rows *sql.Rows) (file File, err error) {
		err = rows.Scan(&file.Kind, &file.Name)
		return file, err
	}, `SELECT kind, name FROM leftovers WHERE worker = $1`, s.worker)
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
