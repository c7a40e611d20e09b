// Package agentclient is the server's client of one guest agent.
//
// A tenant with root in a sandbox can replace its agent, so nothing that comes back is trusted:
// headers, messages and waits are bounded, and error text is cleaned.
package agentclient

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/sandbox"
)

const (
	baseURL = "http://agent"

	configureTimeout = 2 * time.Minute
	redialPause      = time.Millisecond
	maxWarnings      = 8
)

// Client talks to one guest. Errors that the guest reports have a sandbox.Kind and a Connect code;
// failures to reach it match ErrUnreachable.
type Client struct {
	// Process serves its unary calls only. For the rest there are Run, Start and Attach.
	Process processpb.ProcessClient
	// Filesystem serves all but WatchDir, for which there is Watch. AsUser chooses the user.
	Filesystem filesystempb.FilesystemClient

	rpc       agentpb.AgentClient
	dialer    *dialer
	transport *transport
	tunnels   atomic.Int32
}

// New returns a client that reaches its agent through dial.
func New(dial func(context.Context) (net.Conn, error)) *Client {
	dialer := newDialer(dial)
	transport := newTransport(dialer)
	options := connect.WithClientOptions(
		connect.WithCodec(boundedCodec{}),
		connect.WithReadMaxBytes(wire.MaxListBytes),
		connect.WithAcceptCompression("gzip", nil, nil),
		connect.WithInterceptors(newGuard()),
	)
	return &Client{
		Process:    processpb.NewProcessClient(transport, baseURL, options),
		Filesystem: filesystempb.NewFilesystemClient(transport, baseURL, options),
		rpc:        agentpb.NewAgentClient(transport, baseURL, options),
		dialer:     dialer,
		transport:  transport,
	}
}

// Close drops every connection, tunnels included. Calls in flight and to come fail with ErrUnreachable.
func (c *Client) Close() { c.dialer.close() }

// Config tells a guest who it is.
type Config struct {
	SandboxID, TemplateID string
	// Env replaces the environment of commands to come. The agent adds the ids to it.
	Env           map[string]string
	User, Workdir string
	Resources     sandbox.Resources
	Mounts        []sandbox.Mount
	// Restored drops the connections from before the save. Forked also runs the fork scripts.
	Restored, Forked bool
	// Rebooted keeps a volume that cannot be mounted from failing the start.
	Rebooted bool
	// Authorities are certificates in PEM for the guest's programs to trust.
	Authorities string
}

// Configure waits for the agent to come up, and applies config. It is idempotent.
func (c *Client) Configure(ctx context.Context, config Config) error {
	request := &agentpb.ConfigureRequest{
		SandboxId: config.SandboxID, TemplateId: config.TemplateID,
		Env: config.Env, User: config.User, Workdir: config.Workdir,
		MemoryBytes: config.Resources.MemoryBytes, Processes: int64(config.Resources.Processes),
		Restored: config.Restored, Forked: config.Forked, Rebooted: config.Rebooted, Authorities: config.Authorities,
	}
	for _, mount := range config.Mounts {
		request.Mounts = append(request.Mounts, &agentpb.Mount{VolumeId: mount.VolumeID, Path: mount.Path, ReadOnly: mount.ReadOnly})
	}
	ctx, cancel := context.WithTimeout(ctx, configureTimeout)
	defer cancel()
	if config.Restored {
		c.transport.conns.CloseIdleConnections()
	}
	for attempt := 0; ; attempt++ {
		response, err := c.rpc.Configure(ctx, request)
		if err == nil {
			warnings := response.GetWarnings()
			for _, warning := range warnings[:min(len(warnings), maxWarnings)] {
				slog.Warn("guest set-up", "sandbox", config.SandboxID, "problem", cleanText(warning))
			}
			return nil
		}
		if !errors.Is(err, ErrUnreachable) || c.dialer.closed() {
			return fmt.Errorf("configure guest: %w", err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("configure guest: %w", errors.Join(ctx.Err(), err))
		case <-time.After(redialPause * time.Duration(1+min(attempt/20, 50))):
		}
	}
}

// Environment returns the variables that the sandbox gives to every command.
func (c *Client) Environment(ctx context.Context) (map[string]string, error) {
	response, err := c.rpc.Environment(ctx, &agentpb.EnvironmentRequest{})
	return response.GetEnv(), err
}

// Metrics is a guest's own account of itself. It is good for display, and never for billing.
type Metrics struct {
	CPUs int
	// CPUUsedPercent is of all CPUs, since the last call.
	CPUUsedPercent                       float64
	MemoryTotal, MemoryUsed, MemoryCache int64
	DiskTotal, DiskUsed                  int64
}

// Metrics asks the guest for its use of CPU, memory and disk.
func (c *Client) Metrics(ctx context.Context) (Metrics, error) {
	m, err := c.rpc.Metrics(ctx, &agentpb.MetricsRequest{})
	if err != nil {
		return Metrics{}, err
	}
	percent := m.GetCpuUsedPercent()
	if math.IsNaN(percent) { // JSON cannot carry it
		percent = 0
	}
	return Metrics{
		CPUs:           int(max(m.GetCpus(), 0)),
		CPUUsedPercent: min(max(percent, 0), 100),
		MemoryTotal:    max(m.GetMemoryTotal(), 0),
		MemoryUsed:     max(m.GetMemoryUsed(), 0),
		MemoryCache:    max(m.GetMemoryCache(), 0),
		DiskTotal:      max(m.GetDiskTotal(), 0),
		DiskUsed:       max(m.GetDiskUsed(), 0),
	}, nil
}

// Dial opens a bare connection to the agent, for a client on another host. Close ends it too.
func (c *Client) Dial(ctx context.Context) (net.Conn, error) { return c.dialer.dial(ctx) }
