package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"torpor/internal/base/fault"
	"torpor/internal/base/units"
	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire"
	"torpor/internal/host/cgroup"
	"torpor/internal/host/disk"
	"torpor/internal/host/gvisor"
	"torpor/internal/host/memimage"
	"torpor/internal/sandbox"
)

const (
	// The guest enforces the limits that users see. The host's lie above them, because reaching
	// those can end the whole sandbox.
	kernelMemory    = 160 * units.MiB
	kernelTasks     = 512
	tasksPerProcess = 4

	// stubMemory is what the host's kernel needs for the stub behind one guest process. The guest's
	// kernel cannot see or count it.
	stubMemory = 256 << 10

	// deletedFileCopies is how many times over a deleted file can be on the sentry's heap.
	deletedFileCopies = 3
)

// ErrGuestRan marks a failed start after which the guest may have changed its disk.
var ErrGuestRan = errors.New("the guest failed as it started")

func (m *Machine) memoryLimit() int64 {
	stubs := min(int64(m.size.Processes)*stubMemory, m.size.MemoryBytes)
	return m.size.MemoryBytes + m.size.MemoryBytes/16 + kernelMemory + stubs + deletedFileCopies*m.deletedBytes
}

func (h *Host) makeMachine(sb sandbox.Sandbox) (*Machine, error) {
	m := h.newMachine(sandbox.NewID("i"), sb)
	m.clockStopped = true
	return m, errors.Join(os.MkdirAll(m.path("volumes"), 0o700), os.Chmod(m.path("volumes"), 0o755), os.MkdirAll(m.container.Shared, 0o700))
}

func (m *Machine) makeLink(ctx context.Context, egress sandbox.Egress) (err error) {
	if m.link, err = m.host.Network.Acquire(ctx, egress); err == nil {
		m.makeAgentClient()
	}
	return errors.Join(err, fault.Point("start.link"))
}

// setOwner leaves out Torpor's own guests, which have no secrets and whose connections nobody could ask for.
func (m *Machine) setOwner(sb sandbox.Sandbox) {
	if sb.Team != "" && !sb.Hidden {
		m.link.SetOwner(sb.ID, sb.Team)
	}
}

func (m *Machine) makeAgentClient() {
	m.agent = agentclient.New(gvisor.NewAgentDialer(m.container, m.link.DialAgent).Dial)
}

func (m *Machine) makeGroup() (err error) {
	limits := cgroup.Limits{CPUs: m.size.CPUs, MemoryBytes: m.memoryLimit(), Tasks: kernelTasks + tasksPerProcess*m.size.Processes}
	if m.group, err = m.host.Cgroups.Create(m.instance, limits); err == nil {
		m.container.Spawn = m.group.Start
	}
	return errors.Join(err, fault.Point("start.cgroup"))
}

// prepare mounts a sandbox's disks in a blank machine that Takes it, or in a new one if m is nil. A blank
// one reads the image meanwhile. Nothing of the sandbox runs yet. After an error the machine is gone.
func (h *Host) prepare(ctx context.Context, sb sandbox.Sandbox, image *memimage.Image, m *Machine) (_ *Machine, err error) {
	var work errgroup.Group
	if m == nil {
		if m, err = h.makeMachine(sb); err != nil {
			return nil, err
		}
		work.Go(func() error { return m.makeLink(ctx, sb.Egress) })
		work.Go(m.makeGroup)
	} else {
		work.Go(func() error { return m.link.SetEgress(sb.Egress) })
		if image != nil {
			work.Go(func() error { return m.beginRestore(ctx, image) })
		}
	}
	work.Go(func() (err error) {
		m.root, err = h.Disks.MountRoot(ctx, sb.Saved.Disk, h.layerDirs(sb.Image), m.path("disk"))
		return errors.Join(err, fault.Point("start.mount"))
	})
	work.Go(func() (err error) {
		m.scratch, err = h.Disks.MountPlain(ctx, sb.Scratch, m.path("scratch"))
		return err
	})
	work.Go(func() error { return h.Volumes.Attach(ctx, sb.Mounts, m.path("volumes")) })
	if err = work.Wait(); err == nil {
		m.setOwner(sb)
		err = m.container.OpenGate()
	}
	if err != nil {
		return nil, errors.Join(err, m.Destroy(ctx))
	}
	return m, nil
}

func (h *Host) layerDirs(image sandbox.Image) []string {
	dirs := make([]string, len(image.Layers))
	for i, layer := range image.Layers {
		dirs[i] = h.Data.Layer(layer)
	}
	return dirs
}

// start boots the guest, or restores it if image is not nil, and returns when its agent has taken
// config. Unless the error is ErrGuestRan, the image is still good. A start that makes no progress
// fails, and does so sooner while hurried returns true.
func (m *Machine) start(ctx context.Context, image *memimage.Image, config agentclient.Config, hurried func() bool) error {
	if err := fault.Point("start.launch"); err != nil {
		return err
	}
	if err := m.watched(ctx, stallTimeout, hurried, func(ctx context.Context) error { return m.runKernel(ctx, image) }); err != nil {
		return m.endFailedLaunch(ctx, err)
	}
	var err error
	if m.sentry == nil {
		err = m.findSentry()
	}
	err = errors.Join(err, fault.Point("start.launched"))
	if err == nil {
		limit := stallTimeout
		if config.Forked {
			limit += wire.ForkScriptTimeout // The scripts may only wait.
		}
		err = m.watched(ctx, limit, hurried, func(ctx context.Context) error { return m.configure(ctx, config) })
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrGuestRan, err)
	}
	return nil
}

func (m *Machine) writeBundle() error {
	return m.container.WriteBundle(gvisor.Paths{
		Root: disk.RootPath(m.path("disk")), Agent: m.host.Data.Agent(m.build.Agent), Scratch: disk.PlainPath(m.path("scratch")),
		Volumes: m.path("volumes"), Network: m.link.NamespacePath(),
	})
}

func (m *Machine) runKernel(ctx context.Context, image *memimage.Image) error {
	m.image = image
	if !m.container.Created() {
		m.container.Launch = m.host.newLaunch(m.size)
		if image != nil {
			m.container.Launch = image.Launch
		}
		if err := m.writeBundle(); err != nil {
			return err
		}
	}
	if image == nil {
		return m.container.Boot(ctx)
	}
	if m.container.Created() {
		return m.container.FinishRestore(ctx)
	}
	if err := m.allowFor(image); err != nil {
		return err
	}
	return m.container.Restore(ctx, image.Dir)
}

func (m *Machine) beginRestore(ctx context.Context, image *memimage.Image) error {
	if err := m.allowFor(image); err != nil {
		return err
	}
	return errors.Join(m.container.BeginRestore(ctx, image.Dir), fault.Point("start.reading"))
}

// allowFor raises the host's limit on memory by what the restore of an image's deleted files takes.
func (m *Machine) allowFor(image *memimage.Image) error {
	if m.deletedBytes = image.DeletedBytes; m.deletedBytes == 0 {
		return nil
	}
	return m.group.SetMemory(m.memoryLimit())
}

// endFailedLaunch adds to err why the kernel died, if it did, and whether a restored guest may have run.
func (m *Machine) endFailedLaunch(ctx context.Context, err error) error {
	if gvisor.CrashLine(m.container.CrashLog()) != "" || m.hadRecentOOMKill() {
		err = errors.Join(m.Death(), err)
	}
	// A kernel that has only stalled could still start the guest, so it is killed first.
	if m.image != nil && (m.Kill(context.WithoutCancel(ctx)) != nil || m.container.MayHaveRun()) {
		return fmt.Errorf("%w: %w", ErrGuestRan, err)
	}
	return err
}

// configure tells a running guest who it is. The tenant's clock starts when it first returns.
func (m *Machine) configure(ctx context.Context, config agentclient.Config) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go m.cancelOnDeath(ctx, cancel)
	m.offerStubs()
	if !config.Restored {
		_ = m.container.AwaitAgent(ctx) // Configure waits too, and says why the agent cannot be reached.
	}
	if err := m.agent.Configure(ctx, config); err != nil {
		return fmt.Errorf("reach guest agent: %w", errors.Join(context.Cause(ctx), err))
	}
	m.startTenantClock()
	return nil
}

// offerStubs is needed only once, since later stubs inherit the setting.
func (m *Machine) offerStubs() {
	if m.stubsOffered {
		return
	}
	if pids, err := m.group.PIDs(); err == nil {
		gvisor.OfferStubs(pids)
		m.stubsOffered = true
	}
}

func (m *Machine) cancelOnDeath(ctx context.Context, cancel context.CancelCauseFunc) {
	poll := time.NewTicker(100 * time.Millisecond)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
			if m.Dying() {
				cancel(m.Death())
			}
		}
	}
}
