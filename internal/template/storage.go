package template

import (
	"context"
	"maps"
	"time"

	"torpor/internal/store"
	"torpor/internal/template/layer"
)

// newBudget limits what a team's build or upload may unpack.
func (s *Service) newBudget(ctx context.Context, team string) (layer.Budget, error) {
	allows, err := s.options.CheckStorage(ctx, team)
	return layer.Budget{MaxBytes: s.options.MaxBytes, Quota: allows, Reserve: s.options.Reserve}, err
}

// sizes measures layers for a build's record. A step that changed nothing has the empty id.
func (s *Service) sizes(ids []string) map[string]int64 {
	sizes := map[string]int64{}
	for _, id := range ids {
		if id != "" {
			sizes[id], _ = s.layers.Size(id) // a layer that cannot be read is not held against a quota
		}
	}
	return sizes
}

// StoredBytes returns the size of the layers that a team's templates keep. A layer counts once,
// and those of the built-in templates not at all.
func StoredBytes(ctx context.Context, records *store.Store, team string) (total int64, err error) {
	templates, err := parseRecords(records.TeamTemplateRecords(ctx, team))
	sizes := map[string]int64{}
	var free []string
	for _, t := range templates {
		if t.BuiltIn() {
			free = append(free, t.Layers()...)
		} else {
			for _, b := range t.cachedBuilds(time.Now()) {
				maps.Copy(sizes, b.LayerBytes)
			}
		}
	}
	for _, id := range free {
		delete(sizes, id)
	}
	for _, size := range sizes {
		total += size
	}
	return total, err
}
