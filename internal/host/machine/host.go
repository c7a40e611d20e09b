// Package machine puts the host's mechanisms together into one live guest: its mounts, network
// link, cgroup and gVisor container. It keeps no records and decides nothing.
package machine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"torpor/internal/base/seal"
	"torpor/internal/host/capacity"
	"torpor/internal/host/cgroup"
	"torpor/internal/host/datadir"
	"torpor/internal/host/disk"
	"torpor/internal/host/gvisor"
	"torpor/internal/host/memimage"
	"torpor/internal/host/network"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const adoptTimeout = time.Minute

// Volumes places shared folders for a guest.
type Volumes interface {
	// Attach mounts each volume at dir/VolumeID.
	Attach(ctx context.Context, mounts []sandbox.Mount, dir string) error
	// Detach undoes Attach, also one by an earlier server.
	Detach(dir string) error
}

// Host makes and adopts machines.
type Host struct {
	Data    datadir.Dir
	Disks   *disk.Store
	Reserve *capacity.Disk
	Cgroups *cgroup.Tree
	Network *network.Host
	Volumes Volumes
	Keys    seal.Keys
	Log     *slog.Logger
	// NoSpin trades the speed of a guest's system calls for less CPU on a crowded host.
	NoSpin bool

	// background counts the syncs and removals that outlast their callers.
	background sync.WaitGroup
	// tidying is held while a base is compacted.
	tidying sync.Mutex
	sound   memimage.Sound
}

func (h *Host) newLaunch(size sandbox.Resources) gvisor.Launch {
	if h.NoSpin {
		return gvisor.NewLaunch(size).WithoutSpinning()
	}
	return gvisor.NewLaunch(size)
}

var hostBootID = sync.OnceValue(func() string {
	text, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(text))
})

func (h *Host) instanceDir(instance string) string { return h.Data.Run("guests", instance) }

func (h *Host) newMachine(instance string, sb sandbox.Sandbox) *Machine {
	return &Machine{
		host: h, instance: instance, size: sb.Resources, build: sb.Build, base: memimage.NewBase(h.Data.Base(instance)),
		container: &gvisor.Container{ID: instance, Dir: h.instanceDir(instance), Shared: h.Data.Run("runsc"), Engine: h.Data.Engine(sb.Build.Engine), HoldPages: true},
	}
}

// Adopt takes over a guest that an earlier server left, whatever that server was doing to it, and
// puts it in the state that its record has. On failure, Sweep removes what remains.
func (h *Host) Adopt(ctx context.Context, sb sandbox.Sandbox) (*Machine, error) {
	ctx, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	m, err := h.find(ctx, sb)
	if err != nil {
		return nil, err
	}
	err = m.Continue(ctx)
	switch {
	case err != nil:
	case sb.State == sandbox.Paused:
		err = m.Freeze(ctx)
	case !sb.State.Live():
		// The last server died during this restore, perhaps before it had checked the pages.
		if m.image, err = memimage.Open(ctx, h.Data.Memory(sb.Host.Restoring), &h.sound); err == nil {
			config := h.configOf(sb)
			config.Restored = true
			err = m.configure(ctx, config)
		}
	}
	if err != nil {
		m.Remove(ctx) // Sweep would leave its link, which this server has adopted.
		return nil, err
	}
	return m, nil
}

func (h *Host) find(ctx context.Context, sb sandbox.Sandbox) (_ *Machine, err error) {
	if sb.Host.BootID != hostBootID() {
		return nil, sandbox.Errorf(sandbox.Internal, "the host was restarted")
	}
	m := h.newMachine(sb.Host.Instance, sb)
	m.overhead = sb.Host.Overhead
	if m.group, err = cgroup.Adopt(sb.Host.Cgroup); err != nil {
		return nil, sandbox.Errorf(sandbox.Internal, "the guest's kernel is not running: %w", err)
	}
	if m.root, err = h.Disks.AdoptMount(sb.Saved.Disk, m.path("disk")); err != nil {
		return nil, err
	}
	if m.scratch, err = h.Disks.AdoptMount(sb.Scratch, m.path("scratch")); err != nil {
		return nil, err
	}
	if err := m.container.ReadBundle(); err != nil {
		return nil, fmt.Errorf("the guest had not started: %w", err)
	}
	if !sb.State.Live() {
		if err := m.watched(ctx, stallTimeout, func() bool { return false }, m.awaitStart); err != nil {
			return nil, err
		}
	}
	if err := m.findSentry(); err != nil {
		return nil, err
	}
	if m.link, err = h.Network.Adopt(sb.Host.Link, sb.Egress); err != nil {
		m.sentry.Close()
		return nil, err
	}
	m.setOwner(sb)
	m.makeAgentClient()
	return m, nil
}

// awaitStart gives a start that outlived its server the time to finish.
func (m *Machine) awaitStart(ctx context.Context) error {
	for ctx.Err() == nil {
		pids, _ := m.group.PIDs()
		if !slices.ContainsFunc(pids, gvisor.IsCommand) {
			return m.container.AwaitStart(ctx)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return ctx.Err()
}

// Sweep ends and removes every guest of this data directory but those given.
func (h *Host) Sweep(keep []sandbox.Placement) error {
	var instances, groups, links []string
	for _, placement := range keep {
		instances, groups, links = append(instances, placement.Instance), append(groups, placement.Cgroup), append(links, placement.Link)
	}
	entries, _ := os.ReadDir(h.instanceDir(""))
	bases, _ := os.ReadDir(h.Data.Base(""))
	entries = append(entries, bases...)
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return slices.Contains(instances, entry.Name()) })
	if err := h.Cgroups.Sweep(groups); err != nil {
		return fmt.Errorf("end stray guests: %w", err)
	}
	err := h.Network.Sweep(links)
	for _, entry := range entries {
		err = errors.Join(err, h.removeInstance(entry.Name()))
	}
	return err
}

// removeInstance deletes nothing unless every mount is gone, since users' files lie beneath them.
func (h *Host) removeInstance(instance string) error {
	if err := os.RemoveAll(h.Data.Base(instance)); err != nil {
		return err
	}
	dir := h.instanceDir(instance)
	if err := h.Volumes.Detach(dir + "/volumes"); err != nil {
		return fmt.Errorf("detach volumes: %w", err)
	}
	if err := h.Disks.UnmountAllUnder(dir); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// RemoveUnused deletes the engines and agents but the current ones and those given.
func (h *Host) RemoveUnused(current sandbox.Binaries, refs store.References) error {
	return gvisor.Collect(h.Data, current, refs.Engines, refs.Agents)
}

// Close removes what the machines had in common.
func (h *Host) Close() error {
	h.background.Wait()
	return h.Disks.UnmountAllUnder(h.Data.Run("runsc"))
}
