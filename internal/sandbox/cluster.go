package sandbox

import (
	"cmp"
	"fmt"
	"regexp"
)

// DefaultPool serves the sandboxes that ask for no pool.
const DefaultPool = "default"

// Owner is the worker that alone may change a sandbox, or that holds a snapshot's files. It is zero
// on one machine, and for what no worker has claimed yet.
type Owner struct {
	Worker string `json:"worker"`
	// Name, Pool and Region describe the worker to users.
	Name   string `json:"name,omitempty"`
	Pool   string `json:"pool,omitempty"`
	Region string `json:"region,omitempty"`
	// Fence grows with each claim. The store refuses a write that carries an older one.
	Fence int64 `json:"fence,omitempty"`
}

// Where narrows the workers that a sandbox may run on. Empty fields leave the choice to Torpor.
type Where struct {
	Pool   string `json:"pool,omitempty"`
	Region string `json:"region,omitempty"`
}

var placePattern = regexp.MustCompile(`^([a-z0-9][a-z0-9-]{0,62})?$`)

// Validate checks the names, but not that any worker has them.
func (w Where) Validate() error {
	for _, name := range []string{w.Pool, w.Region} {
		if !placePattern.MatchString(name) {
			return Errorf(Invalid, "%.70q cannot name a pool or region: use up to 63 lower-case letters, digits and dashes", name)
		}
	}
	return nil
}

// Region is the one that the sandbox asked for, or else that of its worker.
func (s Sandbox) Region() string { return cmp.Or(s.Where.Region, s.Owner.Region) }

// ErrMoved refuses a write by a worker that no longer owns the sandbox.
var ErrMoved = Errorf(Unavailable, "the sandbox has moved to another worker: try again")

// FilesID names the saved state of a sandbox that has no guest. Equal names mean equal bytes.
func (s Sandbox) FilesID() string {
	return fmt.Sprintf("%s/%s/%d", s.Saved.Disk, s.Saved.Memory, s.Revision)
}

// NeverCopied reports whether a sandbox was taken from a lost worker that alone had its files.
func (a Archive) NeverCopied() bool { return a.Evicted && a.At.IsZero() }

// Movable reports whether the archive has all of the sandbox, so that any worker may claim it.
func (s Sandbox) Movable() bool {
	return !s.State.Live() && s.Host.Instance == "" && (s.Archive.Evicted || s.Archive.Files == s.FilesID())
}
