package sandbox

import (
	"time"

	"torpor/internal/base/units"
)

// Resources are a sandbox's limits. They are fixed for the life of a guest, and change while the sandbox is hibernated.
type Resources struct {
	CPUs        int   `json:"cpus"`
	MemoryBytes int64 `json:"memoryBytes"`
	DiskBytes   int64 `json:"diskBytes"`
	Processes   int   `json:"processes"`
}

// DefaultResources apply where neither a request nor its template states a limit.
var DefaultResources = Resources{CPUs: 2, MemoryBytes: 2 * units.GiB, DiskBytes: 10 * units.GiB, Processes: 1024}

// Policy holds a sandbox's clocks. Any may be units.Never; in a request, zero means the default.
type Policy struct {
	AutoPause      time.Duration `json:"autoPause"`
	HibernateAfter time.Duration `json:"hibernateAfter"`
	MaxRuntime     time.Duration `json:"maxRuntime"`
	AutoDelete     time.Duration `json:"autoDelete"`
	SnapshotEvery  time.Duration `json:"snapshotEvery"`
	SnapshotKeep   int           `json:"snapshotKeep"`
}

// DefaultPolicy applies where a request is silent.
var DefaultPolicy = Policy{
	AutoPause:      15 * time.Second,
	HibernateAfter: 10 * time.Minute,
	MaxRuntime:     units.Never,
	AutoDelete:     units.Never,
	SnapshotEvery:  units.Never,
	SnapshotKeep:   10,
}

// Timeout is E2B's wall-clock deadline, and what a paused sandbox does about requests.
type Timeout struct {
	// EndAt is zero when there is no deadline.
	EndAt time.Time `json:"endAt,omitzero"`
	// Length is the timeout last asked for. Waking on a request renews it.
	Length time.Duration `json:"length,omitempty"`
	Action TimeoutAction `json:"action,omitempty"`
	// NoAutoResume refuses requests to a sandbox under HoldPause instead of waking it.
	NoAutoResume bool `json:"noAutoResume,omitempty"`
}

// TimeoutAction is what happens at Timeout.EndAt.
type TimeoutAction string

// PauseWhenIdle waits until the sandbox is not busy. The others act to the second.
const (
	PauseWhenIdle TimeoutAction = ""
	PauseNow      TimeoutAction = "pause"
	KeepFilesOnly TimeoutAction = "files-only"
	Expire        TimeoutAction = "expire"
)

// Ports says how a sandbox's own servers are exposed.
type Ports struct {
	// Private ports want the traffic token.
	Private bool `json:"private,omitempty"`
	// SecretURLs lets each private port also open to a URL that holds a secret.
	SecretURLs bool `json:"secretURLs,omitempty"`
	// Public says that the owner asked for ports that open to the id alone. With neither this nor
	// Private they open in the same way, but only because that is E2B's default.
	Public bool `json:"public,omitempty"`
	// MaskHost replaces the Host header, with ${PORT} substituted.
	MaskHost string `json:"maskHost,omitempty"`
}

// OrSecretURLs gives secret URLs to ports whose owner has asked for neither public nor private ones.
func (p Ports) OrSecretURLs() Ports {
	if !p.Private && !p.Public {
		p.Private, p.SecretURLs = true, true
	}
	return p
}

// WithPublic opens the ports to the id alone, or else gives secret URLs to those that are open.
func (p Ports) WithPublic(public bool) Ports {
	if public {
		return Ports{Public: true, MaskHost: p.MaskHost}
	}
	p.Public = false
	return p.OrSecretURLs()
}

// PortGuard is what a request to a port must show.
type PortGuard int

// The guards. A port that opens to its secret URL opens to the traffic token too.
const (
	Unguarded PortGuard = iota
	BySecretURL
	ByToken
)

// Guard returns what one port asks for. The agent and the interpreter run code, so they always want a token.
func (p Ports) Guard(port int) PortGuard {
	switch {
	case port == AgentPort || port == InterpreterPort:
		return ByToken
	case !p.Private:
		return Unguarded
	case p.SecretURLs:
		return BySecretURL
	}
	return ByToken
}

// Mount places a volume in a guest.
type Mount struct {
	VolumeID string `json:"volumeID"`
	Name     string `json:"name"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// Hooks are shell lines that run in the guest around transitions.
type Hooks struct {
	OnStart  string `json:"onStart,omitempty"`
	OnPause  string `json:"onPause,omitempty"`
	OnResume string `json:"onResume,omitempty"`
	// Timeout limits each run. In a request, zero means DefaultHookTimeout.
	Timeout time.Duration `json:"timeout,omitempty"`
}

// DefaultHookTimeout is short because callers wait for hooks.
const DefaultHookTimeout = 30 * time.Second
