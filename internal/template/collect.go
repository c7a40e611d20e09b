package template

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"torpor/internal/sandbox"
)

const (
	collectInterval = 30 * time.Second
	// secondLook is how long a layer must stay unused, which covers a fork or snapshot whose
	// source was deleted just before its own record was stored.
	secondLook = 2 * time.Second
	// snapshotGrace is how long a snapshot must stay unused in a cluster, where other workers' pins cannot be seen.
	snapshotGrace = time.Minute
	// failedCacheLife is how long the finished steps of a failed build wait for the next attempt.
	failedCacheLife = 7 * 24 * time.Hour
)

// cachedBuilds returns the builds whose steps are kept: the tagged ones, and those that have
// failed since the last success.
func (t Template) cachedBuilds(now time.Time) (builds []Build) {
	succeededSince := false
	for _, b := range slices.Backward(t.Builds) {
		if t.isTagged(b.ID) || (b.Status == Failed && !succeededSince && now.Sub(b.FinishedAt) < failedCacheLife) {
			builds = append(builds, b)
		}
		succeededSince = succeededSince || b.Status == Ready
	}
	return builds
}

func (s *Service) collectSoon() {
	select {
	case s.collectNow <- struct{}{}:
	default:
	}
}

func (s *Service) collectForever() {
	var unused []string
	for {
		wait, prompt := collectInterval, s.collectNow
		if len(unused) > 0 {
			wait, prompt = secondLook, nil
		}
		select {
		case <-s.life.Done():
			return
		case <-prompt:
		case <-time.After(wait):
		}
		var err error
		if unused, err = s.collect(s.life, unused); err != nil && s.life.Err() == nil {
			s.options.Log.Warn("unused template files were not removed", "error", err)
		}
	}
}

// collect removes what nothing needs. Of the unused layers it removes only those that were unused
// before too, and returns the rest, in order.
func (s *Service) collect(ctx context.Context, unusedBefore []string) (unused []string, err error) {
	began := time.Now()
	err = s.removeExpiredUploads()
	if s.options.Store.Shared() && len(unusedBefore)+len(s.unneeded) > 0 {
		if indexErr := s.indexUnindexed(ctx); indexErr != nil {
			return nil, errors.Join(err, indexErr)
		}
	}
	err = errors.Join(err, s.indexExpired(ctx), s.failAbandoned(ctx), s.collectSnapshots(ctx))
	ids, listErr := s.unusedLayers(ctx)
	for _, id := range ids {
		if _, found := slices.BinarySearch(unusedBefore, id); found {
			_, removeErr := s.layers.Remove(id, began)
			err = errors.Join(err, removeErr)
		} else {
			unused = append(unused, id)
		}
	}
	return unused, errors.Join(err, listErr)
}

// unneeded returns those of the items that no template names and that are not pinned. It looks at
// pins before records, since a pin is released only once a record has taken its place.
func unneeded[T any](ctx context.Context, s *Service, items []T, names func(T) []string) ([]T, error) {
	items = slices.DeleteFunc(items, func(item T) bool { return slices.ContainsFunc(names(item), s.layers.Pinned) })
	if len(items) == 0 {
		return nil, nil
	}
	held, err := s.options.Store.TemplateLayers(ctx)
	if err != nil {
		return nil, err
	}
	slices.Sort(held)
	// This lock waits for callers who read an older record, until they have pinned the layers that it named.
	s.pinning.Lock()
	defer s.pinning.Unlock()
	return slices.DeleteFunc(items, func(item T) bool {
		return slices.ContainsFunc(names(item), func(name string) bool {
			_, needed := slices.BinarySearch(held, name)
			return needed || s.layers.Pinned(name)
		})
	}), nil
}

func (s *Service) unusedLayers(ctx context.Context) ([]string, error) {
	ids, err := s.layers.IDs()
	if err == nil {
		ids, err = unneeded(ctx, s, ids, func(id string) []string { return []string{id} })
	}
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	references, err := s.options.Store.References(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(ids, func(id string) bool { return references.Layers[id] }), nil
}

// collectSnapshots deletes unused template snapshots. It leaves those of another worker that is not
// gone, since only that worker knows which of them its builds still use.
func (s *Service) collectSnapshots(ctx context.Context) error {
	snapshots, err := s.options.Store.TemplateSnapshots(ctx)
	if err != nil {
		return err
	}
	cluster := s.options.Cluster
	snapshots = slices.DeleteFunc(snapshots, func(snapshot sandbox.Snapshot) bool {
		owner := snapshot.Owner.Worker
		return !cluster.IsSelf(owner) && (!cluster.Leads() || !cluster.Gone(ctx, owner, orphanAfter))
	})
	// A build pins its sandbox, since it cannot know the snapshot's id beforehand.
	snapshots, err = unneeded(ctx, s, snapshots, func(snapshot sandbox.Snapshot) []string { return []string{snapshot.ID, snapshot.SandboxID} })
	before := s.unneeded
	s.unneeded = map[string]time.Time{}
	for _, snapshot := range snapshots {
		s.unneeded[snapshot.ID] = cmp.Or(before[snapshot.ID], time.Now())
		if !s.options.Store.Shared() || time.Since(s.unneeded[snapshot.ID]) > snapshotGrace {
			err = errors.Join(err, s.sandboxes.DeleteSnapshot(ctx, snapshot.ID))
		}
	}
	return err
}

// failAbandoned ends the builds that a client announced and never started, and those whose worker is gone.
func (s *Service) failAbandoned(ctx context.Context) error {
	if !s.options.Cluster.Leads() {
		return nil
	}
	templates, err := s.unfinished(ctx)
	for _, t := range templates {
		for _, b := range t.Builds {
			if b.waits() && time.Since(b.CreatedAt) > 2*uploadLife {
				err = errors.Join(err, s.failIfWaiting(ctx, t.ID, b.ID, errors.New("the build was never started")))
			}
			_, orphanErr := s.failIfOrphaned(ctx, t.ID, b)
			err = errors.Join(err, orphanErr)
		}
	}
	return err
}
