package template

import (
	"context"
	"errors"
	"slices"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
)

const (
	collectEvery = 30 * time.Second
	// secondLook is how long a layer must stay unused, which covers a fork or snapshot whose
	// source was deleted just before its own record was stored.
	secondLook = 2 * time.Second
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
		wait, prompt := collectEvery, s.collectNow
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
// before too, and returns the rest.
func (s *Service) collect(ctx context.Context, unusedBefore []string) (unused []string, err error) {
	for _, work := range s.uploads.takeExpired() {
		err = errors.Join(err, layer.RemoveWork(work))
	}
	err = errors.Join(err, s.failAbandoned(ctx), s.collectSnapshots(ctx))
	ids, listErr := s.unusedLayers(ctx)
	for _, id := range ids {
		if slices.Contains(unusedBefore, id) {
			err = errors.Join(err, s.layers.Remove(id))
		} else {
			unused = append(unused, id)
		}
	}
	return unused, errors.Join(err, listErr)
}

// needs returns the layers and snapshots that templates name. The caller holds mu.
func (s *Service) needs() map[string]bool {
	needed := map[string]bool{}
	for _, t := range s.templates {
		for _, b := range t.cachedBuilds(time.Now()) {
			for _, id := range b.Cache {
				needed[id] = true
			}
			if b.Status == Ready {
				needed[b.SnapshotID] = true
				for _, id := range b.Image.Layers {
					needed[id] = true
				}
			}
		}
	}
	return needed
}

// unusedLayers looks at pins before records, since a pin is released only once a record has
// taken its place.
func (s *Service) unusedLayers(ctx context.Context) ([]string, error) {
	ids, err := s.layers.IDs()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	needed := s.needs()
	ids = slices.DeleteFunc(ids, func(id string) bool { return needed[id] || s.layers.Pinned(id) })
	s.mu.Unlock()
	if len(ids) == 0 {
		return nil, nil
	}
	references, err := s.options.Store.References(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(ids, func(id string) bool { return references.Layers[id] }), nil
}

func (s *Service) collectSnapshots(ctx context.Context) error {
	snapshots, err := s.options.Store.TemplateSnapshots(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	needed := s.needs()
	snapshots = slices.DeleteFunc(snapshots, func(snapshot sandbox.Snapshot) bool {
		// A build pins its sandbox, since it cannot know the snapshot's id beforehand.
		return needed[snapshot.ID] || s.layers.Pinned(snapshot.ID) || s.layers.Pinned(snapshot.SandboxID)
	})
	s.mu.Unlock()
	for _, snapshot := range snapshots {
		err = errors.Join(err, s.sandboxes.DeleteSnapshot(ctx, snapshot.ID))
	}
	return err
}

// failAbandoned ends the builds that a client announced and never started.
func (s *Service) failAbandoned(ctx context.Context) (err error) {
	for _, t := range s.List(ctx) {
		for _, b := range t.Builds {
			s.mu.Lock()
			started := s.running[b.ID] != nil
			s.mu.Unlock()
			if b.Status == Waiting && !started && time.Since(b.CreatedAt) > 2*uploadLife {
				err = errors.Join(err, s.stop(ctx, t.ID, b.ID, errors.New("the build was never started")))
			}
		}
	}
	return err
}
