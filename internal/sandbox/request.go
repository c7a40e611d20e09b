package sandbox

import (
	"cmp"
	"time"
)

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
	// Name, if empty, leaves the sandbox with only its id.
	Name *string
	// Env is for commands to come, and is merged as Labels is.
	Env map[string]*string
	// Resources' zero fields stay as they are.
	Resources Resources
	Hooks     HookChange
	// Labels sets those that have a value, and removes those that are nil. The others stay.
	Labels map[string]*string
	// Egress replaces NoInternet, Allow and Deny. With Routes, it replaces Headers and Proxy too.
	Egress  *Egress
	Routes  bool
	Secrets *[]SecretGrant
	// PublicPorts opens the ports to the id alone, or else closes those that are open.
	PublicPorts *bool
	// Policy's zero fields stay as they are.
	Policy *Policy
	// Timeout sets the deadline to now plus this, which may shorten it.
	Timeout *time.Duration
	// Pool and Region replace those of Where, and move the sandbox if its worker is elsewhere.
	Pool, Region *string
}

// ApplyWhere returns a sandbox's place as changed.
func (c Change) ApplyWhere(where Where) Where {
	return Where{Pool: *cmp.Or(c.Pool, &where.Pool), Region: *cmp.Or(c.Region, &where.Region)}
}

// ApplyEgress returns a sandbox's outbound rules as changed.
func (c Change) ApplyEgress(egress Egress) Egress {
	if next := c.Egress; next != nil {
		egress.NoInternet, egress.Allow, egress.Deny = next.NoInternet, next.Allow, next.Deny
		if c.Routes {
			egress.Headers, egress.Proxy = next.Headers, next.Proxy
		}
	}
	egress.Secrets = *cmp.Or(c.Secrets, &egress.Secrets)
	return egress
}

// HookChange alters hooks. Nil fields and a zero Timeout stay as they are, and an empty line removes its hook.
type HookChange struct {
	OnStart, OnPause, OnResume *string
	Timeout                    time.Duration
}

// Apply returns the hooks as changed.
func (c HookChange) Apply(hooks Hooks) Hooks {
	return Hooks{
		OnStart: *cmp.Or(c.OnStart, &hooks.OnStart), OnPause: *cmp.Or(c.OnPause, &hooks.OnPause),
		OnResume: *cmp.Or(c.OnResume, &hooks.OnResume), Timeout: cmp.Or(c.Timeout, hooks.Timeout),
	}
}

// Validate checks the fields that are set.
func (c HookChange) Validate() error { return c.Apply(Hooks{}).validate() }
