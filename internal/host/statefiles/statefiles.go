// Package statefiles makes, copies and removes the disk and memory images of sandboxes and snapshots.
//
// A file is recorded as a leftover before it is made, and stops being one in the commit that gives
// it to a record. A crash therefore leaves no file that the next start does not know of.
package statefiles

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"torpor/internal/base/fault"
	"torpor/internal/host/datadir"
	"torpor/internal/host/memimage"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Disks is the store of disk images.
type Disks interface {
	Create(ctx context.Context, name string, bytes int64) error
	Clone(from, to string) error
	OpenClone(name string) (*os.File, error)
	// Grow is for a copy that no record names yet, since a crash may damage it.
	Grow(ctx context.Context, name string, bytes int64) error
	Remove(name string) error
	Allocated(name string) (int64, error)
	Path(name string) string
	// Reclaim returns the blocks of deleted files to the host now.
	Reclaim() error
}

// Store is safe for concurrent use.
type Store struct {
	Disks
	records *store.Store
	data    datadir.Dir
	log     *slog.Logger
}

// New returns the store of a data directory's images.
func New(records *store.Store, disks Disks, data datadir.Dir, log *slog.Logger) *Store {
	return &Store{Disks: disks, records: records, data: data, log: log}
}

// NewNames returns fresh names for a copy of saved: a disk, and a memory image if saved has one.
func NewNames(saved sandbox.Saved) sandbox.Saved {
	saved.Disk = NewDiskName()
	if saved.Memory != "" {
		saved.Memory = NewMemoryName()
	}
	return saved
}

// NewDiskName returns a name that no disk image has.
func NewDiskName() string { return sandbox.NewID("d") }

// NewMemoryName returns a name that no memory image has.
func NewMemoryName() string { return sandbox.NewID("m") }

// RecordPending lists files as leftovers. Call it before making them.
func (s *Store) RecordPending(ctx context.Context, files []store.File) error {
	return fault.Commit("files", func() error {
		return s.records.Apply(context.WithoutCancel(ctx), store.Commit{Leftovers: files})
	})
}

// Discard removes files that are listed as leftovers. The next start tries any that remain.
func (s *Store) Discard(ctx context.Context, files []store.File) {
	var removed []store.File
	for _, file := range files {
		var err error
		if file.Kind == store.DiskFile {
			err = s.Remove(file.Name)
		} else if file.Name != "" {
			err = os.RemoveAll(s.data.Memory(file.Name))
		}
		if err != nil {
			s.log.Warn("cannot remove a leftover file", "kind", file.Kind, "name", file.Name, "error", err)
			continue
		}
		removed = append(removed, file)
	}
	if len(removed) == 0 {
		return
	}
	if err := s.records.ForgetLeftovers(context.WithoutCancel(ctx), removed); err != nil {
		s.log.Warn("cannot forget leftover files", "error", err)
	}
}

// CreateRoot makes the empty disk of a new sandbox.
func (s *Store) CreateRoot(ctx context.Context, name string, bytes int64) error {
	return errors.Join(s.Create(ctx, name, bytes), fault.Point("create.disk"))
}

// Copy gives saved files new names, which share their blocks. It copies memory only if to names any.
func (s *Store) Copy(from, to sandbox.Saved) error {
	if err := errors.Join(s.Clone(from.Disk, to.Disk), fault.Point("copy.disk")); err != nil || to.Memory == "" {
		return err
	}
	return errors.Join(memimage.Link(s.data.Memory(from.Memory), s.data.Memory(to.Memory)), fault.Point("copy.memory"))
}

// DiskBytes is the size of a saved disk, whether or not this host has it.
func (s *Store) DiskBytes(saved sandbox.Saved) int64 {
	if bytes, err := s.Allocated(saved.Disk); err == nil {
		return bytes
	}
	return saved.DiskBytes
}
