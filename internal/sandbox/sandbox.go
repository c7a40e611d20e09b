// Package sandbox holds Torpor's nouns and the table of legal transitions. It does no I/O.
//
// The JSON names of Sandbox, Snapshot and the types within them are a stored format:
// add fields, but never rename or reuse one.
package sandbox

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// Sandbox is the one record of a sandbox.
type Sandbox struct {
	ID     string            `json:"id"`
	Team   string            `json:"team"`
	Name   string            `json:"name,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// Hidden marks Torpor's own sandboxes, such as build steps. They are left out of lists
	// and do not outlive the server.
	Hidden bool `json:"hidden,omitempty"`

	Image Image `json:"image"`
	// Env's values are sealed, here and in a snapshot.
	Env       map[string]string `json:"env,omitempty"`
	Resources Resources         `json:"resources"`
	Policy    Policy            `json:"policy"`
	Timeout   Timeout           `json:"timeout"`
	Egress    Egress            `json:"egress"`
	Ports     Ports             `json:"ports"`
	Mounts    []Mount           `json:"mounts,omitempty"`
	Hooks     Hooks             `json:"hooks"`
	Where     Where             `json:"where,omitzero"`
	// Parent is the snapshot or sandbox that this one was copied from.
	Parent string `json:"parent,omitempty"`

	Seeds
	// CreatorKey is the id of the API key that made it.
	CreatorKey string `json:"creatorKey,omitempty"`

	State State `json:"state"`
	Hold  Hold  `json:"hold,omitempty"`
	// Cause is what brought the sandbox into State.
	Cause Cause `json:"cause"`
	// Problem says why the last transition failed, until one succeeds.
	Problem string `json:"problem,omitempty"`

	CreatedAt time.Time `json:"createdAt"`
	// StartedAt is the creation, or the last end of a Hold.
	StartedAt      time.Time `json:"startedAt"`
	StateSince     time.Time `json:"stateSince"`
	AsleepSince    time.Time `json:"asleepSince,omitzero"`
	LastUsedAt     time.Time `json:"lastUsedAt"`
	KeepAwakeUntil time.Time `json:"keepAwakeUntil,omitzero"`
	// DeleteAt is when auto-delete or the retention of expired sandboxes will remove it.
	DeleteAt        time.Time `json:"deleteAt,omitzero"`
	DeleteAnnounced bool      `json:"deleteAnnounced,omitempty"`
	// Interrupted means that a shutdown stopped it in the middle of work, so the next server wakes it.
	Interrupted bool `json:"interrupted,omitempty"`
	// Timer is as of the last time that the guest was asked. WakeAt says whether it counts.
	Timer JobTimer `json:"timer,omitzero"`
	// WorkUntil is how long work that no client waits for may put off a timeout that pauses.
	WorkUntil time.Time `json:"workUntil,omitzero"`
	// MemoryLostAt is the last time that a fault cost the sandbox its processes.
	MemoryLostAt time.Time `json:"memoryLostAt,omitzero"`
	// RuntimeLeft is what remains of Policy.MaxRuntime, as of StateSince.
	RuntimeLeft time.Duration `json:"runtimeLeft,omitempty"`
	// Boots counts starts from disk and rollbacks. A stream cannot go on across a change of it.
	Boots int `json:"boots"`
	// Revision grows whenever the guest runs again after its memory was saved for a hibernation or
	// for the archive, or its disk is replaced.
	Revision int64 `json:"revision"`
	// SavedInPause means that its memory was saved for the archive while it was paused, and that it has not woken since.
	SavedInPause bool `json:"savedInPause,omitempty"`
	// BeganWithFiles means that its first disk was a copy, as of one on which its template's start command had run.
	BeganWithFiles bool `json:"beganWithFiles,omitempty"`

	Saved   Saved     `json:"saved"`
	Scratch string    `json:"scratch,omitempty"`
	Build   Binaries  `json:"build"`
	Host    Placement `json:"host,omitzero"`
	Archive Archive   `json:"archive,omitzero"`
	Owner   Owner     `json:"owner,omitzero"`
}

// Clone returns a copy that shares no map or slice with s.
func (s Sandbox) Clone() Sandbox {
	s.Labels, s.Env = maps.Clone(s.Labels), maps.Clone(s.Env)
	s.Image.Env, s.Image.Layers = maps.Clone(s.Image.Env), slices.Clone(s.Image.Layers)
	s.Egress, s.Mounts = s.Egress.Clone(), slices.Clone(s.Mounts)
	return s
}

// Image is the read-only tree beneath a sandbox, copied from its template at creation so that
// no later change to the template can reach it.
type Image struct {
	TemplateID string `json:"templateID,omitempty"`
	Name       string `json:"name,omitempty"`
	BuildID    string `json:"buildID,omitempty"`
	// Layers name overlay directories in the data directory, lowest first.
	Layers  []string          `json:"layers"`
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
	// Start is a shell line, run at every boot from disk, that starts the template's processes and returns.
	Start string `json:"start,omitempty"`
}

// Origin is what a template's name resolves to.
type Origin struct {
	Image Image
	// Resources are the template's defaults. Zero fields take Torpor's.
	Resources Resources
	// SnapshotID is set when the template was saved with its processes running.
	SnapshotID string
}

// Saved names the stored state of a sandbox or snapshot.
type Saved struct {
	Disk string `json:"disk"`
	// DiskBytes is the size of Disk when it was saved or archived, for hosts that do not have it.
	DiskBytes int64 `json:"diskBytes,omitempty"`
	// Memory names a memory image that is valid with Disk exactly as it is. It is cleared,
	// durably, before the guest runs again.
	Memory      string `json:"memory,omitempty"`
	MemoryBytes int64  `json:"memoryBytes,omitempty"`
	// Copied means that other guests may have been restored from the same memory.
	Copied bool `json:"copied,omitempty"`
}

// Binaries names, by digest, the engine and guest agent that a guest runs or was saved under.
type Binaries struct {
	Engine string `json:"engine,omitempty"`
	Agent  string `json:"agent,omitempty"`
	// CPU is the architecture and then the processor's features that the guest saw, with spaces
	// between. Its memory restores only on a processor that has them all.
	CPU string `json:"cpu,omitempty"`
}

// RunningOn adds the features of another host's processor, which a guest that is restored there may begin to use.
func (b Binaries) RunningOn(host Binaries) Binaries {
	seen, there := strings.Fields(b.CPU), strings.Fields(host.CPU)
	b.CPU = strings.Join(append(there, slices.DeleteFunc(seen, func(feature string) bool { return slices.Contains(there, feature) })...), " ")
	return b
}

// Placement is what the next server needs to adopt a live guest.
type Placement struct {
	Instance string `json:"instance"`
	Cgroup   string `json:"cgroup"`
	Link     string `json:"link"`
	// BootID is the host's. After a reboot nothing else here means anything.
	BootID string `json:"bootID"`
	// Restoring is the spent memory image, while the guest is being restored from it.
	Restoring string `json:"restoring,omitempty"`
	// Overhead is the CPU time in the cgroup that went on starting and saving the guest.
	Overhead time.Duration `json:"overhead,omitempty"`
}

// Archive says what object storage holds of a sandbox or snapshot.
type Archive struct {
	At       time.Time `json:"at"`
	Revision int64     `json:"revision"`
	// Files is the FilesID of the sleeper that was copied. It is empty after a copy of only a live sandbox's files.
	Files string `json:"files,omitempty"`
	// Manifest names the copy. In a cluster each copy of a sandbox has a manifest of its own, so that
	// only the record's owner can say which counts.
	Manifest string `json:"manifest,omitempty"`
	// Evicted means that the files which Saved names are only in the archive.
	Evicted bool `json:"evicted,omitempty"`
}

// Snapshot is a checkpoint that outlives its source.
type Snapshot struct {
	ID        string    `json:"id"`
	Team      string    `json:"team"`
	Name      string    `json:"name,omitempty"`
	SandboxID string    `json:"sandboxID"`
	Reason    Reason    `json:"reason"`
	CreatedAt time.Time `json:"createdAt"`

	Image     Image             `json:"image"`
	Env       map[string]string `json:"env,omitempty"`
	Resources Resources         `json:"resources"`
	Mounts    []Mount           `json:"mounts,omitempty"`
	Hooks     Hooks             `json:"hooks"`

	Saved   Saved    `json:"saved"`
	Build   Binaries `json:"build"`
	Archive Archive  `json:"archive,omitzero"`
	Owner   Owner    `json:"owner,omitzero"`
}

// Reason says why a snapshot was taken.
type Reason string

// Only periodic snapshots are ever pruned. Those of templates, and the passing save of a fork, are left
// out of lists.
const (
	ReasonUser     Reason = "user"
	ReasonPeriodic Reason = "periodic"
	ReasonRollback Reason = "rollback"
	ReasonTemplate Reason = "template"
	ReasonFork     Reason = "fork"
	// ReasonRecovered keeps the newer files of a worker that returned after its sandbox had moved.
	ReasonRecovered Reason = "recovered"
)
