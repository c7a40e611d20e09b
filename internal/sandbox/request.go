package sandbox

import "time"

// Request asks for a new sandbox. Zero fields take their defaults.
type Request struct {
	// Team is read only when the system asks. Otherwise it is the actor's.
	Team string
	// Name makes the request idempotent within a team.
	Name   string
	Labels map[string]string
	Env    map[string]string
	Hidden bool

	// At most one of Template, Snapshot and Image is set. With none, the template is "base".
	// A Template that does not exist is also looked for among snapshots, as E2B's clients expect.
	Template string
	Snapshot string
	Image    *Image

	Resources Resources
	Policy    Policy
	// Timeout's EndAt is worked out from its Length.
	Timeout Timeout
	Egress  Egress
	Ports   Ports
	// Mounts need only a Name, which may also be a volume's id, and a Path.
	Mounts []Mount
	Hooks  Hooks
	Where  Where
}

// Change alters a sandbox's settings without waking it. Nil fields stay as they are.
type Change struct {
	// Labels sets those that have a value, and removes those that are nil. The others stay.
	Labels map[string]*string
	Egress *Egress
	// PublicPorts opens the ports to the id alone, or else closes those that are open.
	PublicPorts *bool
	// Policy's zero fields stay as they are.
	Policy *Policy
	// Timeout sets the deadline to now plus this, which may shorten it.
	Timeout *time.Duration
}
