package lifecycle

import (
	"context"
	"time"

	"torpor/internal/host/statefiles"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// cacheLife is how long the copy of another host's snapshot is kept after its last use.
	cacheLife         = 30 * time.Minute
	cacheTrimInterval = 10 * time.Second
)

// cachedSnapshot is guarded by the snapshot's lock. Its files stay listed as leftovers, so that the
// next start removes them.
type cachedSnapshot struct {
	saved  sandbox.Saved
	usedAt time.Time
}

func (s *Snapshots) inCache(id string) (*cachedSnapshot, bool) {
	value, _ := s.cache.Load(id)
	entry, ok := value.(*cachedSnapshot)
	return entry, ok
}

// cached returns the names under which this host has another's snapshot. It needs the snapshot's lock.
func (s *Snapshots) cached(ctx context.Context, snap sandbox.Snapshot) (sandbox.Saved, error) {
	if entry, ok := s.inCache(snap.ID); ok {
		entry.usedAt = time.Now()
		return entry.saved, nil
	}
	saved := statefiles.NewNames(snap.Saved)
	if err := s.fleet.AwaitArchived(ctx, snap); err != nil {
		return saved, err
	}
	if err := s.files.RecordPending(ctx, store.Files(saved)); err != nil {
		return saved, err
	}
	if err := s.fetch(ctx, snap.ID, saved); err != nil {
		s.files.Discard(ctx, store.Files(saved))
		return saved, err
	}
	s.cache.Store(snap.ID, &cachedSnapshot{saved, time.Now()})
	return saved, nil
}

// trimCache removes the copies that are not in use, and all of them while the disk is short.
func (s *Snapshots) trimCache(ctx context.Context, diskShort func() bool) {
	s.cache.Range(func(key, _ any) bool {
		id, _ := key.(string)
		defer s.lockSnapshot(id)()
		entry, ok := s.inCache(id)
		_, exists, err := s.store.Snapshot(ctx, "", id)
		if ok && err == nil && (!exists || time.Since(entry.usedAt) > cacheLife || diskShort()) {
			s.cache.Delete(id)
			s.files.Discard(ctx, store.Files(entry.saved))
		}
		return ctx.Err() == nil
	})
}
