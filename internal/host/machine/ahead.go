package machine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/guest/agentclient"
	"torpor/internal/host/memimage"
	"torpor/internal/sandbox"
)

// Two kinds of machine are made before a sandbox asks for them. A blank one has done all of a start that
// depends on neither disks nor memory, and can take any of its size. A parked one has booted on empty disks.

// NewBlank returns a machine for Launch.
func (h *Host) NewBlank(ctx context.Context, build sandbox.Binaries, size sandbox.Resources) (*Machine, error) {
	m, err := h.makeMachine(sandbox.Sandbox{Build: build, Resources: size})
	if err != nil {
		return nil, err
	}
	m.container.Launch = h.newLaunch(size)
	if err = errors.Join(shareMounts(m.container.Dir), m.makeLink(ctx, sandbox.Egress{}), m.makeGroup()); err == nil {
		if err = m.writeBundle(); err == nil {
			err = m.container.CreateGated(ctx)
		}
	}
	if err == nil {
		err = m.findSentry()
	}
	if err != nil {
		return nil, errors.Join(err, m.Destroy(context.WithoutCancel(ctx)))
	}
	m.offerStubs()
	return m, nil
}

// shareMounts makes what is later mounted beneath dir appear in the mount namespaces that gVisor's
// processes have by then.
func shareMounts(dir string) error {
	// Made private first, or the mounts would also appear beneath this one, where dir's own is shared.
	for _, flags := range []uintptr{unix.MS_BIND, unix.MS_PRIVATE, unix.MS_SHARED} {
		if err := unix.Mount(dir, dir, "", flags, ""); err != nil {
			return fmt.Errorf("share mounts: %w", err)
		}
	}
	return nil
}

// Takes reports whether a blank machine can start sb from image, which is nil for a boot.
func (m *Machine) Takes(sb sandbox.Sandbox, image *memimage.Image) bool {
	return sb.Build == m.build && sb.Resources == m.size && !m.Dying() && (image == nil || image.Launch.Equal(m.container.Launch))
}

// Park readies a guest that has booted but has no tenant yet, and freezes it. One command is run
// first, since a guest's first is several times slower than its second.
func (m *Machine) Park(ctx context.Context) error {
	warming, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	// An image that has no shell to run it with only goes without the gain.
	_, _ = m.agent.Run(warming, agentclient.Command{Line: "true"})
	m.stopTenantClock()
	m.mu.Lock()
	m.tenantCPU = 0
	m.mu.Unlock()
	return m.Freeze(ctx)
}

// Assign gives a parked guest to a sandbox.
func (m *Machine) Assign(ctx context.Context, sb sandbox.Sandbox) error {
	m.setOwner(sb)
	if err := errors.Join(m.link.SetEgress(sb.Egress), m.Thaw()); err != nil {
		return err
	}
	return m.configure(ctx, m.host.configOf(sb))
}
