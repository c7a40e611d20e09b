package template

import "encoding/json"

// References parses a stored template for the archive. It returns the layers and snapshots that the
// tagged builds need, and every name in the record that may become part of a path.
func References(record []byte) (layers, snapshots, names []string, err error) {
	var t Template
	if err := json.Unmarshal(record, &t); err != nil {
		return nil, nil, nil, err
	}
	names = []string{t.ID}
	for _, b := range t.Builds {
		names = append(append(names, b.ID), b.Image.Layers...)
		for _, cached := range b.Cache {
			if cached != "" {
				names = append(names, cached)
			}
		}
		if b.SnapshotID != "" && t.isTagged(b.ID) {
			snapshots = append(snapshots, b.SnapshotID)
		}
	}
	return t.Layers(), snapshots, names, nil
}
