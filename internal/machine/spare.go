package machine

import (
	"context"
	"errors"

	"torpor/internal/agent"
	"torpor/internal/sandbox"
)

// Park readies a guest that has booted but has no tenant yet, and freezes it. One command is run
// first, since a guest's first is several times slower than its second.
func (m *Machine) Park(ctx context.Context) error {
	// An image that has no shell to run it with only goes without the gain.
	_, _ = m.Agent.Run(ctx, agent.Command{Line: "true"})
	m.stopTenantClock()
	m.mu.Lock()
	m.tenantCPU = 0
	m.mu.Unlock()
	return m.Freeze(ctx)
}

// Assign gives a parked guest to a sandbox.
func (m *Machine) Assign(ctx context.Context, egress sandbox.Egress, config agent.Config) error {
	if err := errors.Join(m.link.SetEgress(egress), m.Thaw()); err != nil {
		return err
	}
	return m.Configure(ctx, config)
}
