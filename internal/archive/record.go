package archive

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// record is a sandbox or a snapshot. Exactly one is set.
type record struct {
	Sandbox  *sandbox.Sandbox  `json:"sandbox,omitempty"`
	Snapshot *sandbox.Snapshot `json:"snapshot,omitempty"`
}

// facts are what sandboxes and snapshots have in common.
type facts struct {
	kind     store.ArchiveKind
	id, team string
	image    sandbox.Image
	build    sandbox.Binaries
	saved    sandbox.Saved
	archive  sandbox.Archive
	owner    sandbox.Owner
	revision int64
	live     bool

	createdAt, usedAt time.Time
}

func parseRecord(state store.ArchiveState) (r record, err error) {
	if state.Kind == store.ArchivedSandbox {
		err = json.Unmarshal([]byte(state.Record), &r.Sandbox)
	} else {
		err = json.Unmarshal([]byte(state.Record), &r.Snapshot)
	}
	return r, err
}

func (r record) facts() facts {
	if s := r.Snapshot; s != nil {
		return facts{
			kind: store.ArchivedSnapshot, id: s.ID, team: s.Team, image: s.Image, build: s.Build,
			saved: s.Saved, archive: s.Archive, owner: s.Owner, createdAt: s.CreatedAt, usedAt: s.CreatedAt,
		}
	}
	s := r.Sandbox
	return facts{
		kind: store.ArchivedSandbox, id: s.ID, team: s.Team, image: s.Image, build: s.Build,
		saved: s.Saved, archive: s.Archive, owner: s.Owner, createdAt: s.CreatedAt, usedAt: s.LastUsedAt, revision: s.Revision, live: s.State.Live(),
	}
}

// manifestKey is the key of the manifest that the record names.
func (f facts) manifestKey() string { return manifestKey(f.kind, f.id, f.archive.Manifest) }

// manifestKey takes the name of a copy that a cluster made, or none.
func manifestKey(kind store.ArchiveKind, id, name string) string {
	if name != "" {
		return copiesFolder + "/" + id + "/" + name
	}
	return string(kind) + "/" + id
}

func splitManifestKey(key string) (id, name string) {
	_, rest, _ := strings.Cut(key, "/")
	id, name, _ = strings.Cut(rest, "/")
	return id, name
}

// files names the saved state of one that has no guest. Equal names mean equal bytes.
func (f facts) files() string {
	return fmt.Sprintf("%s/%s/%d", f.saved.Disk, f.saved.Memory, f.revision)
}

// trees returns the keys of the shared directories that it needs. Without memory it boots under
// whatever engine and agent its server has.
func (f facts) trees() []string {
	keys := layerKeys(f.image.Layers)
	if f.saved.Memory != "" {
		keys = append(keys, engineFolder+"/"+f.build.Engine, agentFolder+"/"+f.build.Agent)
	}
	return keys
}

// portable returns a copy without what only means something on this host.
func (r record) portable() record {
	if r.Snapshot != nil {
		snap := *r.Snapshot
		snap.Archive, snap.Owner = sandbox.Archive{}, sandbox.Owner{}
		return record{Snapshot: &snap}
	}
	sb := r.Sandbox.Clone()
	sb.Archive, sb.Host, sb.Scratch, sb.Owner = sandbox.Archive{}, sandbox.Placement{}, "", sandbox.Owner{}
	sb.Saved.DiskBytes = 0 // It is noted after each copy, which must not call for another.
	return record{Sandbox: &sb}
}

func digestOf(value any) string {
	text, _ := json.Marshal(value) // it was read from JSON or SQL
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// validate checks all of a downloaded record that becomes a path or sizes a guest.
func (r record) validate() error {
	if (r.Sandbox == nil) == (r.Snapshot == nil) {
		return errors.New("it must hold one sandbox or one snapshot")
	}
	f := r.facts()
	err := errors.Join(checkName(f.id), checkName(f.saved.Disk), checkTreeKeys(f.trees()))
	for _, optional := range []string{f.saved.Memory, f.build.Engine, f.build.Agent} {
		if optional != "" {
			err = errors.Join(err, checkName(optional))
		}
	}
	if f.team == "" && r.Sandbox != nil {
		err = errors.Join(err, errors.New("it has no team"))
	}
	if s := r.Snapshot; s != nil {
		return errors.Join(err, s.Resources.Validate(), checkMounts(s.Mounts))
	}
	s := r.Sandbox
	if s.Hidden || (!s.State.Live() && s.State != sandbox.Hibernated && s.State != sandbox.Expired) {
		err = errors.Join(err, fmt.Errorf("impossible state %.20q", s.State))
	}
	return errors.Join(err, s.Resources.Validate(), sandbox.ValidateLabels(s.Labels), checkMounts(s.Mounts))
}

func checkMounts(mounts []sandbox.Mount) error {
	for _, mount := range mounts {
		if err := checkName(mount.VolumeID); err != nil {
			return err
		}
	}
	return nil
}

// checkName accepts only what is safe as one element of a path, and within mount options.
func checkName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
	if name == "" || len(name) > 128 || name[0] == '.' || name[0] == '-' || strings.Trim(name, allowed) != "" {
		return fmt.Errorf("unsafe name %.80q", name)
	}
	return nil
}

// saved points into the record.
func (r record) saved() *sandbox.Saved {
	if r.Snapshot != nil {
		return &r.Snapshot.Saved
	}
	return &r.Sandbox.Saved
}

// dropMemory changes the record in place.
func (r record) dropMemory() {
	saved := r.saved()
	*saved = sandbox.Saved{Disk: saved.Disk, DiskBytes: saved.DiskBytes}
}
