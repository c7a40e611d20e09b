package chunk

import (
	"context"
	"path"
	"sync"

	"github.com/klauspost/compress/zstd"

	"torpor/internal/archive/bucket"
)

const (
	// Folder holds the chunks.
	Folder = "chunks"
	// damagedFolder keeps a copy of each chunk that was found damaged. Nothing removes them.
	damagedFolder = "damaged"

	// transfers is how many chunks of one file travel at once.
	transfers = 16
	// compressors bounds the CPU that the archive takes from sandboxes.
	compressors = 2
)

// Store is safe for concurrent use. Its sweeps know only of its own uploads.
type Store struct {
	bucket  bucket.Bucket
	encoder *zstd.Encoder
	decoder *zstd.Decoder

	sweepMu sync.Mutex
	uploads map[*Upload]bool // A closed upload maps to true, and stays until the sweeps that it overlapped end.
	sweeps  int
	// deleting has a channel for each object that is going, which is closed once it has gone.
	deleting map[string]chan struct{}

	damaged sync.Map // hashes that the next upload must send again
}

// NewStore makes no request to the bucket.
func NewStore(b bucket.Bucket) (*Store, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithEncoderConcurrency(compressors), zstd.WithWindowSize(int(Size)))
	if err != nil {
		return nil, err
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(uint64(Size)))
	return &Store{bucket: b, encoder: encoder, decoder: decoder, uploads: map[*Upload]bool{}, deleting: map[string]chan struct{}{}}, err
}

// LoadDamaged recalls which chunks earlier servers found damaged.
func (s *Store) LoadDamaged(ctx context.Context) error {
	return s.bucket.List(ctx, damagedFolder, func(object bucket.Object) error {
		s.damaged.Store(path.Base(object.Key), true)
		return nil
	})
}

// Sweep deletes objects, except those that any upload has kept since the sweep began. Begin it
// before reading the manifests that say what is in use.
type Sweep struct{ store *Store }

// BeginSweep must be followed by End.
func (s *Store) BeginSweep() Sweep {
	s.sweepMu.Lock()
	defer s.sweepMu.Unlock()
	s.sweeps++
	return Sweep{s}
}

// Delete reports whether it deleted the object.
func (w Sweep) Delete(ctx context.Context, key string) (bool, error) {
	if !w.store.beginDelete(key) {
		return false, nil
	}
	defer w.store.endDelete(key)
	err := w.store.bucket.Delete(ctx, key)
	return err == nil, err
}

func (s *Store) beginDelete(key string) bool {
	s.sweepMu.Lock()
	defer s.sweepMu.Unlock()
	for upload := range s.uploads {
		if upload.kept[key] {
			return false
		}
	}
	if s.deleting[key] != nil {
		return false
	}
	s.deleting[key] = make(chan struct{})
	return true
}

func (s *Store) endDelete(key string) {
	s.sweepMu.Lock()
	defer s.sweepMu.Unlock()
	close(s.deleting[key])
	delete(s.deleting, key)
}

// End ends the sweep.
func (w Sweep) End() {
	w.store.sweepMu.Lock()
	defer w.store.sweepMu.Unlock()
	w.store.sweeps--
	w.store.dropClosedUploads()
}

func (s *Store) dropClosedUploads() {
	for upload, closed := range s.uploads {
		if closed && s.sweeps == 0 {
			delete(s.uploads, upload)
		}
	}
}
