package layer

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync"
	"time"

	"torpor/internal/base/durable"
	"torpor/internal/host/capacity"
	"torpor/internal/host/datadir"
	"torpor/internal/sandbox"
)

// Store keeps the layers of one data directory. A layer appears whole, by a rename, and never changes.
type Store struct {
	dir datadir.Dir

	mu   sync.Mutex
	pins map[string]int
	// sizes remembers what Size found, since a layer never changes.
	sizes map[string]int64
	// usedAt holds when each layer was last pinned or released.
	usedAt map[string]time.Time
}

// OpenStore also clears what an earlier server left half made.
func OpenStore(dir datadir.Dir) (*Store, error) {
	s := &Store{dir: dir, pins: map[string]int{}, sizes: map[string]int64{}, usedAt: map[string]time.Time{}}
	// Layers hold set-uid programs, which are not for the host's users.
	if err := errors.Join(os.MkdirAll(s.Dir(""), 0o700), os.MkdirAll(s.workDir(), 0o700)); err != nil {
		return nil, err
	}
	left, err := os.ReadDir(s.workDir())
	for _, work := range left {
		err = errors.Join(err, RemoveWork(filepath.Join(s.workDir(), work.Name())))
	}
	return s, err
}

func (s *Store) workDir() string { return s.dir.Join("templates", "work") }

// Dir returns where a layer is.
func (s *Store) Dir(id string) string { return s.dir.Layer(id) }

// Dirs returns where each of the layers is.
func (s *Store) Dirs(ids []string) []string {
	dirs := make([]string, len(ids))
	for i, id := range ids {
		dirs[i] = s.Dir(id)
	}
	return dirs
}

// Has reports whether all the layers are on this host.
func (s *Store) Has(ids ...string) bool {
	for _, id := range ids {
		if _, err := os.Stat(s.Dir(id)); err != nil {
			return false
		}
	}
	return true
}

// Size adds up the lengths of a layer's files.
func (s *Store) Size(id string) (int64, error) {
	s.mu.Lock()
	size, known := s.sizes[id]
	s.mu.Unlock()
	if known {
		return size, nil
	}
	size, err := Size(s.Dir(id))
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sizes[id] = size
	}
	return size, err
}

// IDs lists the layers.
func (s *Store) IDs() ([]string, error) {
	entries, err := os.ReadDir(s.Dir(""))
	var ids []string
	for _, entry := range entries {
		if ValidID(entry.Name()) {
			ids = append(ids, entry.Name())
		}
	}
	return ids, err
}

// NewWork makes an empty directory from which a layer can be added. RemoveWork deletes it.
func (s *Store) NewWork() (string, error) { return os.MkdirTemp(s.workDir(), "") }

// Add moves a directory into the store. It is durable only after Sync.
func (s *Store) Add(id, dir string) error { return os.Rename(dir, s.Dir(id)) }

// AddDurably is for a layer whose id others already know, and so will trust as soon as it is there.
func (s *Store) AddDurably(id, dir string) error {
	if err := s.Sync(); err != nil {
		return err
	}
	if err := durable.Rename(dir, s.Dir(id)); err != nil && !s.Has(id) {
		return err
	}
	return nil
}

// Sync makes every added layer durable. It must come before any record that names a new one.
func (s *Store) Sync() error { return Sync(s.Dir("")) }

// Pin keeps layers, or anything else that is collected by name, until release is called.
func (s *Store) Pin(names ...string) (release func()) {
	s.count(names, 1)
	return sync.OnceFunc(func() { s.count(names, -1) })
}

func (s *Store) count(names []string, change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		s.pins[name] += change
		if s.pins[name] == 0 {
			delete(s.pins, name)
		}
		if ValidID(name) {
			s.usedAt[name] = time.Now()
		}
	}
}

// UsedAt returns when a layer was last pinned or released. It is zero if that was before the store was opened.
func (s *Store) UsedAt(id string) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.usedAt[id]
}

// Pinned reports whether a name is pinned.
func (s *Store) Pinned(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pins[name] > 0
}

// Remove deletes a layer, unless it has been pinned at any time since the caller began to look for its users.
func (s *Store) Remove(id string, since time.Time) (removed bool, err error) {
	work, err := s.NewWork()
	if err != nil {
		return false, err
	}
	s.mu.Lock()
	if s.pins[id] == 0 && s.usedAt[id].Before(since) {
		err = os.Rename(s.Dir(id), filepath.Join(work, id))
		removed = err == nil
		delete(s.sizes, id)
		delete(s.usedAt, id)
	}
	s.mu.Unlock()
	if errors.Is(err, os.ErrNotExist) { // The collector and an eviction both wanted it gone.
		err = nil
	}
	// Were the rename lost in a crash, the layer would come back with files missing.
	if err = errors.Join(err, durable.Sync(s.Dir(""))); err != nil {
		return removed, err
	}
	return removed, RemoveWork(work)
}

// Import adds a layer from what Tree.Pack wrote, which may since have been compressed with gzip or
// zstd. The stream is read to its end, and nothing is added if reading fails.
func (s *Store) Import(ctx context.Context, id string, stream io.Reader, reserve *capacity.Disk) error {
	if !ValidID(id) {
		return sandbox.Errorf(sandbox.Invalid, "%.64q is not the id of a layer", id)
	}
	work, err := s.NewWork()
	if err != nil {
		return err
	}
	defer func() { _ = RemoveWork(work) }()
	dir := filepath.Join(work, id)
	tree, err := Create(dir)
	if err != nil {
		return err
	}
	defer tree.Close()
	writer := Writer{Tree: tree, Budget: &Budget{MaxBytes: math.MaxInt64, Reserve: reserve}, Raw: true}
	if err := writer.Unpack(ctx, stream); err != nil {
		return err
	}
	return s.AddDurably(id, dir)
}
