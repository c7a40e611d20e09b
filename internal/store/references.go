package store

import (
	"context"
	"encoding/json"

	"torpor/internal/sandbox"
)

// References are the shared files that sandboxes and snapshots name.
type References struct {
	Layers, Engines, Agents map[string]bool
}

// References reads every record in one statement, so that a name cannot slip past it by moving
// from a sandbox to a snapshot.
func (s *Store) References(ctx context.Context) (References, error) {
	refs := References{map[string]bool{}, map[string]bool{}, map[string]bool{}}
	rows, err := s.read.QueryContext(ctx, `SELECT record FROM sandboxes UNION ALL SELECT record FROM snapshots`)
	if err != nil {
		return refs, s.explain(err)
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var text []byte
		var record struct {
			Image sandbox.Image    `json:"image"`
			Build sandbox.Binaries `json:"build"`
		}
		if err := rows.Scan(&text); err != nil {
			return refs, err
		}
		if err := json.Unmarshal(text, &record); err != nil {
			return refs, err
		}
		for _, layer := range record.Image.Layers {
			refs.Layers[layer] = true
		}
		refs.Engines[record.Build.Engine], refs.Agents[record.Build.Agent] = true, true
	}
	return refs, s.explain(rows.Err())
}
