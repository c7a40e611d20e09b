package sandbox

import "strings"

// SnapshotTag ends the ids that E2B's clients get. E2B keeps snapshots as templates, which have tags.
const SnapshotTag = ":default"

// BareSnapshotRef returns the id or name within a reference of the form [TEAM/]REF[:default].
// Another team or tag is left in place, and so matches no snapshot.
func BareSnapshotRef(team, ref string) string {
	return strings.TrimSuffix(strings.TrimPrefix(ref, team+"/"), SnapshotTag)
}

// SnapshotNotFound is the error for a reference that matches no snapshot.
func SnapshotNotFound(ref string) error {
	return Errorf(NotFound, "no snapshot %.80q: `torpor snapshot ls` lists them", ref)
}
