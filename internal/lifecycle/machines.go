package lifecycle

import (
	"context"
	"os"
	"time"

	"torpor/internal/guest/agentclient"
	"torpor/internal/host/cgroup"
	"torpor/internal/host/gvisor"
	"torpor/internal/host/machine"
	"torpor/internal/host/memimage"
	"torpor/internal/host/treediff"
	"torpor/internal/host/warm"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Machines starts guests. OnHost gives real ones, and the unit tests have their own. The methods here
// and in Machine are documented in packages machine and warm.
type Machines interface {
	Launch(ctx context.Context, launch machine.Launch) (Machine, error)
	Adopt(ctx context.Context, sb sandbox.Sandbox) (Machine, error)
	Diff(ctx context.Context, before, after machine.Files, options treediff.Options) (treediff.Result, error)
	Sweep(keep []sandbox.Placement) error
	RemoveUnused(current sandbox.Binaries, refs store.References) error
	NoteCreate(sb sandbox.Sandbox, template string)
	TakeBooted(ctx context.Context, sb sandbox.Sandbox) *warm.Ready
}

// Machine is one live guest.
type Machine interface {
	Agent() *agentclient.Client
	Placement() sandbox.Placement
	SetEgress(sandbox.Egress) error
	Reconfigure(ctx context.Context, sb sandbox.Sandbox) error

	// Pausing it.
	Freeze(ctx context.Context) error
	Brake(ctx context.Context) error
	Thaw() error

	// Telling whether it is busy.
	Activity(ctx context.Context) (gvisor.Activity, error)
	CPU() time.Duration
	Usage() cgroup.Usage
	Packets() uint64
	WaitPacket(ctx context.Context) error
	Written() (flushed, unflushed int64)

	// Saving it.
	ImageBytes() int64
	Hibernate(ctx, work context.Context, memory string) (bytes int64, err error)
	Snapshot(ctx, work context.Context, to sandbox.Saved, beforeHalt, resume func() error) (bytes int64, err error)
	Continue(ctx context.Context) error
	AwaitSeal(memory string)
	RestoreLimit(memory string) error
	SyncDisks() error
	FlushDisk() error
	CopyDisk(name string) error
	OpenDiskClone() (clone *os.File, version string, err error)
	FilesVersion() string
	ChangesDir() string

	// Its end.
	CheckPages() error
	Wait() (died bool)
	Dying() bool
	Death() error
	Kill(ctx context.Context) error
	Remove(ctx context.Context)
	Release()
}

// OnHost returns the machines of this host, which come from the pool where they can.
func OnHost(host *machine.Host, pool *warm.Pool) Machines { return hostMachines{host, pool} }

type hostMachines struct {
	*machine.Host
	*warm.Pool
}

func (h hostMachines) Launch(ctx context.Context, launch machine.Launch) (Machine, error) {
	return h.Host.Launch(ctx, launch, func(image *memimage.Image) *machine.Machine { return h.TakeBlank(ctx, launch.Sandbox, image) })
}

func (h hostMachines) Adopt(ctx context.Context, sb sandbox.Sandbox) (Machine, error) {
	return h.Host.Adopt(ctx, sb)
}
