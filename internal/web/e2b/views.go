package e2b

import (
	"context"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
)

// envdVersion tells clients which calls of the data plane they may use.
const envdVersion = "0.6.13"

// The two states that E2B knows.
const (
	stateRunning = "running"
	statePaused  = "paused"
)

type identity struct {
	SandboxID  string `json:"sandboxID"`
	TemplateID string `json:"templateID"`
	Alias      string `json:"alias,omitempty"`
	// ClientID means nothing now, but the Python client requires it.
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	CPUCount    int    `json:"cpuCount"`
	MemoryMB    int64  `json:"memoryMB"`
}

// connection is all that a client needs in order to use a sandbox.
type connection struct {
	identity
	Domain       string `json:"domain"`
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
}

type volumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

type summary struct {
	identity
	State        string            `json:"state"`
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`
	DiskSizeMB   int64             `json:"diskSizeMB"`
	Metadata     map[string]string `json:"metadata,omitempty"`
	VolumeMounts []volumeMount     `json:"volumeMounts,omitempty"`
	// Clients require these two fields, even if they are null.
	RetentionSeconds *int64     `json:"pausedRetentionSeconds"`
	ExpiresAt        *time.Time `json:"expiresAt"`
}

type detail struct {
	summary
	Domain              string `json:"domain"`
	AccessToken         string `json:"envdAccessToken,omitempty"`
	AllowInternetAccess bool   `json:"allowInternetAccess"`
	PauseMode           string `json:"pauseMode,omitempty"`
	Network             struct {
		AllowPublicTraffic bool     `json:"allowPublicTraffic"`
		AllowOut           []string `json:"allowOut,omitempty"`
		DenyOut            []string `json:"denyOut,omitempty"`
		MaskRequestHost    string   `json:"maskRequestHost,omitempty"`

		Rules       map[string][]networkRule `json:"rules,omitempty"`
		EgressProxy *egressProxy             `json:"egressProxy,omitempty"`
	} `json:"network"`
	Lifecycle struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`
}

func identityOf(sb sandbox.Sandbox) identity {
	return identity{
		SandboxID:   sb.ID,
		TemplateID:  sb.Image.TemplateID,
		Alias:       sb.Image.Name,
		ClientID:    "torpor",
		EnvdVersion: envdVersion,
		CPUCount:    sb.Resources.CPUs,
		MemoryMB:    sb.Resources.MemoryBytes / units.MiB,
	}
}

// connectionOf describes how to reach a sandbox, with the caller's own tokens.
func (h *Handler) connectionOf(ctx context.Context, sb sandbox.Sandbox) connection {
	return connection{
		identity: identityOf(sb), Domain: h.Domains.For(sb),
		AccessToken: h.Keys.Token(ctx, auth.AccessScope(sb)), TrafficToken: h.Keys.Token(ctx, auth.TrafficScope(sb)),
	}
}

func summaryOf(sb sandbox.Sandbox) summary {
	s := summary{
		identity:   identityOf(sb),
		State:      stateRunning,
		StartedAt:  sb.StartedAt.UTC(),
		EndAt:      endOf(sb).UTC(),
		DiskSizeMB: sb.Resources.DiskBytes / units.MiB,
		Metadata:   sb.Labels,
	}
	if sb.Hold != sandbox.HoldNone {
		s.State = statePaused
	}
	if sb.Policy.AutoDelete > 0 {
		s.RetentionSeconds = new(int64(sb.Policy.AutoDelete / time.Second))
	}
	if s.State == statePaused && !sb.DeleteAt.IsZero() {
		s.ExpiresAt = new(sb.DeleteAt.UTC())
	}
	for _, mount := range sb.Mounts {
		s.VolumeMounts = append(s.VolumeMounts, volumeMount{Name: mount.Name, Path: mount.Path})
	}
	return s
}

// endOf gives a sandbox with no deadline a far one, since clients require a date.
func endOf(sb sandbox.Sandbox) time.Time {
	if sb.Timeout.EndAt.IsZero() {
		return sb.CreatedAt.Add(maxSeconds * time.Second)
	}
	return sb.Timeout.EndAt
}

// detailOf describes a sandbox in full, except for its access token.
func (h *Handler) detailOf(ctx context.Context, sb sandbox.Sandbox) detail {
	d := detail{summary: summaryOf(sb), Domain: h.Domains.For(sb), AllowInternetAccess: !sb.Egress.NoInternet}
	d.Network.AllowPublicTraffic, d.Network.MaskRequestHost = !sb.Ports.Private, sb.Ports.MaskHost
	d.Network.AllowOut, d.Network.DenyOut = sb.Egress.Allow, sb.Egress.Deny
	d.Network.Rules, d.Network.EgressProxy = h.rulesOf(ctx, sb.Egress), proxyOf(sb.Egress.Proxy)
	d.Lifecycle.OnTimeout, d.Lifecycle.AutoResume = "pause", !sb.Timeout.NoAutoResume
	if sb.Timeout.Action == sandbox.Expire {
		d.Lifecycle.OnTimeout = "kill"
	}
	if d.State == statePaused {
		d.PauseMode = "full"
		if !sb.State.Live() && sb.Saved.Memory == "" {
			d.PauseMode = "filesystem"
		}
	}
	return d
}
