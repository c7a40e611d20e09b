package template

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/host/capacity"
	"torpor/internal/template/build"
)

const (
	// evictLevel lies above the level at which creates and builds are refused.
	evictLevel = capacity.ForNewData + 4
	evictPoll  = 2 * time.Second
	// originTimeout limits the question to a registry whether it still has an image.
	originTimeout = 30 * time.Second
	// askingTime is how long an eviction begins new questions, since builds that lack room wait for it.
	askingTime = 30 * time.Second
	// answerLife is how long a registry's answer is believed.
	answerLife = 5 * time.Minute
)

// answer is what a registry said about an image.
type answer struct {
	pullable bool
	at       time.Time
}

func (s *Service) diskIsShort() bool {
	room := s.options.Reserve.Room()
	return room.Lacks(evictLevel) > 0 || room.Free < s.options.EvictBelow
}

func (s *Service) evictForever() {
	for pause := evictPoll; wait.For(s.life, pause); {
		s.evict(s.life)
		if s.diskIsShort() {
			pause = min(2*pause, collectInterval) // All that can go has gone.
		} else {
			pause = evictPoll
		}
	}
}

// evict removes layers that can be had again, least recently used first, for as long as the disk is short.
func (s *Service) evict(ctx context.Context) {
	unlock, err := s.evicting.Lock(ctx, struct{}{})
	if err != nil {
		return
	}
	defer unlock()
	if !s.diskIsShort() {
		return
	}
	if err := s.evictWhileShort(ctx); err != nil && ctx.Err() == nil {
		s.options.Log.Warn("the disk is short, and layers could not be evicted", "error", err)
	}
}

func (s *Service) evictWhileShort(ctx context.Context) error {
	began := time.Now()
	ids, err := s.evictionOrder(ctx)
	askUntil := time.Now().Add(askingTime)
	maps.DeleteFunc(s.answers, func(_ build.Origin, a answer) bool { return time.Since(a.at) > answerLife })
	for _, id := range ids {
		if err != nil || !s.diskIsShort() {
			break
		}
		var canGo bool
		if canGo, err = s.canComeBack(ctx, id, askUntil); !canGo {
			continue
		}
		var removed bool
		if removed, err = s.layers.Remove(id, began); removed {
			s.options.Log.Info("evicted a template's layer", "layer", id)
		}
	}
	return err
}

// evictionOrder returns the layers on this host that only teams' templates hold.
func (s *Service) evictionOrder(ctx context.Context) ([]string, error) {
	if s.options.Store.Shared() {
		if err := s.indexUnindexed(ctx); err != nil {
			return nil, err
		}
	}
	ids, err := s.options.Store.TeamLayersByAge(ctx)
	if err != nil {
		return nil, err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return s.layers.Pinned(id) || !s.layers.Has(id) })
	for _, pause := range []time.Duration{0, secondLook} {
		if len(ids) == 0 || !wait.For(ctx, pause) {
			return nil, ctx.Err()
		}
		references, err := s.options.Store.References(ctx)
		if err != nil {
			return nil, err
		}
		ids = slices.DeleteFunc(ids, func(id string) bool { return references.Layers[id] })
	}
	slices.SortStableFunc(ids, func(a, b string) int { return s.layers.UsedAt(a).Compare(s.layers.UsedAt(b)) })
	return ids, nil
}

// canComeBack reports whether every template that needs a layer could get it again. It asks the archive if there
// is one, and otherwise the registries. After askUntil, what is not known yet counts as no.
func (s *Service) canComeBack(ctx context.Context, id string, askUntil time.Time) (bool, error) {
	origins, err := s.options.Store.LayerOrigins(ctx, id)
	switch {
	case err != nil:
		return false, err
	case len(origins) == 0: // It is only a cached step, which can run again.
		return true, nil
	case s.options.Archive != nil:
		return time.Now().Before(askUntil) && s.options.Archive.VerifyLayer(ctx, id) == nil, nil
	case slices.Contains(origins, ""):
		return false, nil
	}
	for _, text := range origins {
		var origin build.Origin
		if err := json.Unmarshal([]byte(text), &origin); err != nil {
			return false, err
		}
		origin.First, origin.End = 0, 0
		if _, asked := s.answers[origin]; !asked && time.Now().Before(askUntil) {
			pullable := s.canPull(ctx, origin)
			if ctx.Err() != nil {
				return false, ctx.Err()
			}
			s.answers[origin] = answer{pullable, time.Now()}
		}
		if !s.answers[origin].pullable {
			return false, nil
		}
	}
	return true, nil
}

func (s *Service) canPull(ctx context.Context, origin build.Origin) bool {
	ctx, cancel := context.WithTimeout(ctx, originTimeout)
	defer cancel()
	registries, closeIdle := s.registries(origin.Trusted)
	defer closeIdle()
	return registries.Has(ctx, origin.Image)
}
