package store

import (
	"context"
	"encoding/json"

	"torpor/internal/sandbox"
)

// References are the shared files that sandboxes and snapshots name.
type References struct {
	Layers, Engines, Agents, Volumes map[string]bool
}

// References reads every record in one statement, so that a name cannot slip past it by moving
// from a sandbox to a snapshot.
func (s *Store) References(ctx context.Context) (References, error) {
	refs := References{map[string]bool{}, map[string]bool{}, map[string]bool{}, map[string]bool{}}
	rows, err := s.read.QueryContext(ctx, `SELECT TRUE, record FROM sandboxes UNION ALL SELECT FALSE, record FROM snapshots`)
	if err != nil {
		return refs, err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var isSandbox bool
		var text []byte
		var record struct {
			Image  sandbox.Image    `json:"image"`
			Build  sandbox.Binaries `json:"build"`
			Mounts []sandbox.Mount  `json:"mounts"`
		}
		if err := rows.Scan(&isSandbox, &text); err != nil {
			return refs, err
		}
		if err := json.Unmarshal(text, &record); err != nil {
			return refs, err
		}
		for _, layer := range record.Image.Layers {
			refs.Layers[layer] = true
		}
		refs.Engines[record.Build.Engine], refs.Agents[record.Build.Agent] = true, true
		// A snapshot does not hold the contents of its volumes, so it does not keep them.
		for _, mount := range record.Mounts {
			refs.Volumes[mount.VolumeID] = refs.Volumes[mount.VolumeID] || isSandbox
		}
	}
	return refs, rows.Err()
}
