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

// Record is a sandbox or a snapshot. Exactly one is set.
type Record struct {
	Sandbox  *sandbox.Sandbox  `json:"sandbox,omitempty"`
	Snapshot *sandbox.Snapshot `json:"snapshot,omitempty"`
}

// Facts are what sandboxes and snapshots have in common.
type Facts struct {
	Kind     store.ArchiveKind
	ID, Team string
	Image    sandbox.Image
	Build    sandbox.Binaries
	Saved    sandbox.Saved
	Archive  sandbox.Archive
	Owner    sandbox.Owner
	Revision int64
	Live     bool

	CreatedAt, UsedAt time.Time
}

// ParseRecord decodes the record of a row in the store.
func ParseRecord(state store.ArchiveState) (r Record, err error) {
	if state.Kind == store.ArchivedSandbox {
		err = json.Unmarshal([]byte(state.Record), &r.Sandbox)
	} else {
		err = json.Unmarshal([]byte(state.Record), &r.Snapshot)
	}
	return r, err
}

// Facts returns the fields that do not depend on the kind of record.
func (r Record) Facts() Facts {
	if s := r.Snapshot; s != nil {
		return Facts{
			Kind: store.ArchivedSnapshot, ID: s.ID, Team: s.Team, Image: s.Image, Build: s.Build,
			Saved: s.Saved, Archive: s.Archive, Owner: s.Owner, CreatedAt: s.CreatedAt, UsedAt: s.CreatedAt,
		}
	}
	s := r.Sandbox
	return Facts{
		Kind: store.ArchivedSandbox, ID: s.ID, Team: s.Team, Image: s.Image, Build: s.Build,
		Saved: s.Saved, Archive: s.Archive, Owner: s.Owner, CreatedAt: s.CreatedAt, UsedAt: s.LastUsedAt,
		Revision: s.Revision, Live: s.State.Live(),
	}
}

// ManifestKey is the key of the manifest that the record names.
func (f Facts) ManifestKey() string { return ManifestKey(f.Kind, f.ID, f.Archive.Manifest) }

// ManifestKey returns the key of a manifest. Only the copies that a cluster makes of a sandbox have a name.
func ManifestKey(kind store.ArchiveKind, id, name string) string {
	if name != "" {
		return copiesFolder + "/" + id + "/" + name
	}
	return string(kind) + "/" + id
}

// SplitManifestKey is the inverse of ManifestKey.
func SplitManifestKey(key string) (id, name string) {
	_, rest, _ := strings.Cut(key, "/")
	id, name, _ = strings.Cut(rest, "/")
	return id, name
}

// FilesID is sandbox.Sandbox.FilesID, for a snapshot too.
func (f Facts) FilesID() string {
	return sandbox.Sandbox{Saved: f.Saved, Revision: f.Revision}.FilesID()
}

// Trees returns the keys of the trees that the record needs. A sandbox without a memory image boots
// under whatever engine and agent its server has.
func (f Facts) Trees() []string {
	keys := layerKeys(f.Image.Layers)
	if f.Saved.Memory != "" {
		keys = append(keys, engineFolder+"/"+f.Build.Engine, agentFolder+"/"+f.Build.Agent)
	}
	return keys
}

// Portable returns a copy of the record without the fields that only mean something on this host.
func (r Record) Portable() Record {
	if r.Snapshot != nil {
		snap := *r.Snapshot
		snap.Archive, snap.Owner = sandbox.Archive{}, sandbox.Owner{}
		return Record{Snapshot: &snap}
	}
	sb := r.Sandbox.Clone()
	sb.Archive, sb.Host, sb.Scratch, sb.Owner = sandbox.Archive{}, sandbox.Placement{}, "", sandbox.Owner{}
	sb.Saved.DiskBytes = 0 // Each copy updates this field, which must not make another copy due.
	return Record{Sandbox: &sb}
}

// Digest changes with a record, whenever that is worth a new manifest. Of a live sandbox it leaves out
// what each request, pause and wake changes.
func (r Record) Digest() string {
	r = r.Portable()
	if sb := r.Sandbox; sb != nil && sb.State.Live() {
		var none time.Time
		sb.State, sb.Cause, sb.Problem, sb.Timer, sb.RuntimeLeft = sandbox.Running, "", "", sandbox.JobTimer{}, 0
		sb.StateSince, sb.AsleepSince, sb.LastUsedAt, sb.WorkUntil, sb.DeleteAt = none, none, none, none, none
		sb.SavedInPause = false
		r.DropMemory()
	}
	return DigestOf(r)
}

// DigestOf hashes a record or rows, to tell whether they have changed.
func DigestOf(value any) string {
	text, _ := json.Marshal(value) // The value was read from JSON or SQL.
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// validate checks all of a downloaded record that becomes a path or sizes a guest.
func (r Record) validate() error {
	if (r.Sandbox == nil) == (r.Snapshot == nil) {
		return errors.New("it must hold one sandbox or one snapshot")
	}
	f := r.Facts()
	err := errors.Join(checkName(f.ID), checkName(f.Saved.Disk), checkTreeKeys(f.Trees()))
	for _, optional := range []string{f.Saved.Memory, f.Build.Engine, f.Build.Agent} {
		if optional != "" {
			err = errors.Join(err, checkName(optional))
		}
	}
	if f.Team == "" && r.Sandbox != nil {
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

// saved returns a pointer into the record.
func (r Record) saved() *sandbox.Saved {
	if r.Snapshot != nil {
		return &r.Snapshot.Saved
	}
	return &r.Sandbox.Saved
}

// DropMemory makes the record, in place, name no memory image.
func (r Record) DropMemory() {
	saved := r.saved()
	*saved = sandbox.Saved{Disk: saved.Disk, DiskBytes: saved.DiskBytes}
}
