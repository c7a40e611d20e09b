package template

import (
	"context"
	"errors"
	"slices"

	"torpor/internal/sandbox"
	"torpor/internal/template/build"
	"torpor/internal/template/layer"
)

// fetch gets the layers that this host lacks of a build, which the caller has pinned. The download
// goes on if ctx ends, or a large template would never arrive for a client with a short timeout.
func (s *Service) fetch(ctx context.Context, b Build) error {
	if s.layers.Has(b.Image.Layers...) {
		return nil
	}
	fetched := make(chan error, 1)
	s.mu.Lock()
	err := s.spawn(func() { //nolint:contextcheck // It outlasts the request.
		defer s.layers.Pin(b.Image.Layers...)()
		s.takeFromCache(s.life, b)
		var err error
		for i := 0; i < len(b.Image.Layers) && err == nil; i++ {
			err = s.fetchLayer(s.life, b, i)
		}
		fetched <- err
	})
	s.mu.Unlock()
	if err != nil {
		return err
	}
	select {
	case err := <-fetched:
		return err
	case <-ctx.Done():
		return errors.Join(sandbox.Errorf(sandbox.Unavailable, "template %s is being fetched: try again shortly", b.Image.Name), ctx.Err())
	}
}

// fetchLayer tries the archive, and then the layer's registry. The layers beneath it must be here.
func (s *Service) fetchLayer(ctx context.Context, b Build, i int) error {
	id := b.Image.Layers[i]
	if s.layers.Has(id) {
		return nil
	}
	err := sandbox.Errorf(sandbox.Damaged, "the server lacks a layer of template %s: build the template again", b.Image.Name)
	if s.options.Archive != nil {
		err = s.options.Archive.FetchLayers(ctx, []string{id})
	}
	origin, pullable := b.Origins[id]
	if err == nil || !pullable {
		return err
	}
	s.options.Log.Info("pulling an evicted layer again", "template", b.Image.Name, "layer", id)
	registries, closeIdle := s.registries(origin.Trusted)
	defer closeIdle()
	builder := &build.Builder{
		Layers: s.layers, Registries: registries, Cache: &s.steps, Log: &build.Log{},
		Budget: layer.Budget{MaxBytes: max(s.options.MaxBytes, 2*b.Bytes), Reserve: s.options.Reserve, Evict: s.evict},
	}
	if err = builder.PullAgain(ctx, b.Image.Layers[:i], id, origin); err == nil || sandbox.KindOf(err) == sandbox.Internal {
		return err
	}
	return sandbox.Errorf(sandbox.Unavailable, "template %s was evicted from a full disk, and could not be pulled again: %v", b.Image.Name, err)
}

// takeFromCache saves the download of those of a build's layers that the template cache has. Ids
// are random, so two layers with the same id have the same files.
func (s *Service) takeFromCache(ctx context.Context, b Build) {
	s.caching.Lock()
	defer s.caching.Unlock()
	for _, l := range s.cache().Layers() {
		if slices.Contains(b.Image.Layers, l.ID) {
			if err := s.addFromCache(ctx, l); err != nil {
				s.options.Log.Warn("cannot take a layer from the template cache", "layer", l.ID, "error", err)
			}
		}
	}
}
