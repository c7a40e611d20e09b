package machine

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"torpor/internal/guest/agentclient"
	"torpor/internal/host/cgroup"
	"torpor/internal/host/disk"
	"torpor/internal/host/gvisor"
	"torpor/internal/host/memimage"
	"torpor/internal/host/network"
	"torpor/internal/sandbox"
)

const destroyAttempts = 10

// Machine is one life of a guest, from a boot or restore until Destroy. Its methods that change
// the guest must not run at the same time; those that only read it may run at any time.
type Machine struct {
	agent    *agentclient.Client
	host     *Host
	instance string
	size     sandbox.Resources
	build    sandbox.Binaries

	group         *cgroup.Group
	link          *network.Link
	root, scratch *disk.Mount
	container     *gvisor.Container
	sentry        *gvisor.Sentry
	stubsOffered  bool
	// image is what the guest was restored from, or nil.
	image *memimage.Image
	base  *memimage.Base
	// seals maps the directory of each image that is being sealed to a channel, which is closed afterwards.
	seals sync.Map

	limitMu sync.Mutex
	// deletedBytes is the most that deleted files have added to the sentry's heap.
	deletedBytes int64
	// lentFor is the directory of the last checkpoint.
	lentFor string

	diagnosis sync.Once
	death     error

	mu sync.Mutex
	// oomKills counts the processes that the host has killed for memory. It last rose at oomKillSeen.
	oomKills    int
	oomKillSeen time.Time
	// overhead is the CPU time that was Torpor's rather than the tenant's.
	overhead time.Duration
	// clockStopped stops the tenant's clock at tenantCPU.
	clockStopped bool
	tenantCPU    time.Duration
	// While the sentry has chores, which are loading and copying pages, overhead includes its CPU time up to sentryCPU.
	chores    int
	sentryCPU time.Duration
}

func (m *Machine) path(name string) string { return filepath.Join(m.container.Dir, name) }

// Placement is what Adopt needs to find the machine.
func (m *Machine) Placement() sandbox.Placement {
	m.mu.Lock()
	defer m.mu.Unlock()
	return sandbox.Placement{Instance: m.instance, Cgroup: m.group.Ref(), Link: m.link.Name(), BootID: hostBootID(), Overhead: m.overhead}
}

// Agent is the client of the guest's agent.
func (m *Machine) Agent() *agentclient.Client { return m.agent }

// Packets counts what has crossed the guest's link. It is zero if the link cannot be read.
func (m *Machine) Packets() uint64 {
	count, _ := m.link.Packets()
	return count
}

// WaitPacket returns when a packet arrives for a frozen guest.
func (m *Machine) WaitPacket(ctx context.Context) error { return m.link.WaitPacket(ctx) }

// SetEgress replaces the guest's outbound rules.
func (m *Machine) SetEgress(egress sandbox.Egress) error { return m.link.SetEgress(egress) }

// Freeze stops every process, the guest's kernel included.
func (m *Machine) Freeze(ctx context.Context) error { return m.group.Freeze(ctx) }

// Thaw undoes Freeze.
func (m *Machine) Thaw() error { return m.group.Thaw() }

// Activity says what a guest that is not frozen is doing.
func (m *Machine) Activity(ctx context.Context) (gvisor.Activity, error) {
	return m.container.Activity(ctx)
}

// Dying reports whether the guest's kernel has ended or been killed.
func (m *Machine) Dying() bool { return m.sentry.Dying() }

// Wait returns true when the guest's kernel ends, and false once the machine is let go.
func (m *Machine) Wait() bool { return m.sentry.Wait() }

// CheckPages waits for the checksum of the memory that the guest was restored from.
func (m *Machine) CheckPages() error {
	if m.image == nil {
		return nil
	}
	return m.image.CheckPages()
}

// CPU returns the tenant's processor time, which leaves out starting and saving the guest.
func (m *Machine) CPU() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.readCPU()
}

func (m *Machine) readCPU() time.Duration {
	if total, err := m.group.CPU(); err == nil && !m.clockStopped {
		m.countAsOverhead() // The clock never runs back, so this cannot wait for the next poll.
		m.tenantCPU = max(m.tenantCPU, total-m.overhead)
	}
	return m.tenantCPU
}

func (m *Machine) stopTenantClock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readCPU()
	m.clockStopped = true
}

func (m *Machine) startTenantClock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if total, err := m.group.CPU(); err == nil && m.clockStopped {
		m.countAsOverhead()
		m.overhead = total - m.tenantCPU
	}
	m.clockStopped = false
}

// Usage returns the cgroup's counters, with CPU as the tenant's alone.
func (m *Machine) Usage() cgroup.Usage {
	usage, _ := m.group.Usage()
	usage.CPU = m.CPU()
	m.noteOOMKills(usage.OOMKills)
	return usage
}

func (m *Machine) findSentry() error {
	pid, err := m.container.SentryPID()
	if err != nil {
		return fmt.Errorf("the guest had not started: %w", err)
	}
	sentry, err := gvisor.OpenSentry(pid)
	if err != nil {
		return errors.Join(m.Death(), err)
	}
	// Checked after the open, so that the handle cannot be of a process that took over the id.
	if pids, err := m.group.PIDs(); err != nil || !slices.Contains(pids, pid) || sentry.Dying() {
		sentry.Close()
		return errors.Join(m.Death(), err)
	}
	m.sentry = sentry
	return nil
}

// Release lets go of the machine and leaves the guest as it is, for Sweep or another server.
func (m *Machine) Release() {
	m.base.Close()
	if m.sentry != nil {
		m.sentry.Close()
	}
	if m.agent != nil {
		m.agent.Close()
	}
}

// Kill ends the guest's processes, and leaves its disks mounted.
func (m *Machine) Kill(ctx context.Context) error {
	m.Release()
	if m.group == nil {
		return nil
	}
	m.stopTenantClock()
	return errors.Join(m.group.Destroy(ctx), m.container.OpenGate())
}

// Destroy ends the guest and removes all of it but its disk images. It may be called again after
// a failure.
func (m *Machine) Destroy(ctx context.Context) error {
	if err := m.Kill(ctx); err != nil {
		return fmt.Errorf("end guest: %w", err)
	}
	var work sync.WaitGroup
	var errs [3]error
	if m.link != nil {
		work.Go(func() { errs[0] = m.link.Close() })
	}
	for i, mount := range []*disk.Mount{m.root, m.scratch} {
		if mount != nil {
			work.Go(func() { errs[i+1] = mount.Unmount() })
		}
	}
	work.Wait()
	return errors.Join(errors.Join(errs[:]...), m.host.removeInstance(m.instance))
}

// Remove is Destroy, but goes on trying in the background. Meanwhile the disk store refuses to
// mount the guest's images again.
func (m *Machine) Remove(ctx context.Context) {
	// Freeing a large guest's pages takes longer than saving them, so the caller waits for it only if memory is scarce.
	if total, available, err := m.host.Cgroups.Memory(); err == nil && available > total/2 && m.sentry != nil && !m.Dying() {
		defer m.host.background.Go(m.sentry.HoldMemory())
	}
	attempt := func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), startTimeout)
		defer cancel()
		return m.Destroy(ctx)
	}
	err := attempt()
	if err == nil {
		return
	}
	m.host.Log.Warn("cannot remove a guest yet", "error", err)
	m.host.background.Go(func() {
		for range destroyAttempts {
			time.Sleep(time.Second)
			if err = attempt(); err == nil {
				return
			}
		}
		m.host.Log.Error("cannot remove a guest: the next start will", "error", err)
	})
}
