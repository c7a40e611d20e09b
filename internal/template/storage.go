package template

import (
	"context"

	"torpor/internal/template/layer"
)

// newBudget limits what a team's build or upload may unpack.
func (s *Service) newBudget(ctx context.Context, team string) (layer.Budget, error) {
	allows, err := s.options.CheckStorage(ctx, team)
	return layer.Budget{MaxBytes: s.options.MaxBytes, Quota: allows, Reserve: s.options.Reserve, Evict: s.evict}, err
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
