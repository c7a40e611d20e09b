package lifecycle

import (
	"context"
	"errors"
	"math"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/guest/agentclient"
	"torpor/internal/host/cgroup"
	"torpor/internal/host/disk"
	"torpor/internal/host/gvisor"
	"torpor/internal/host/machine"
	"torpor/internal/host/treediff"
	"torpor/internal/host/warm"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

var errInjected = sandbox.Errorf(sandbox.Unavailable, "injected failure")

// fakeHost stands for all that needs root: the machines, the disks and the host's gauges.
type fakeHost struct {
	freeMemory, freeDisk atomic.Int64
	// Each of these makes its step fail for as long as it is set.
	failLaunch, failFreeze, failSave, failAdmit atomic.Bool
	admissions                                  atomic.Int32

	mu       sync.Mutex
	programs map[string]*program
}

// program is what runs in one sandbox. It lives on through hibernations.
type program struct {
	// timer is when its job's timer is due, in Unix nanoseconds, and fired when that was first seen to be past.
	timer, fired atomic.Int64
	spinning     atomic.Bool
	// starved means that it wants the CPU and gets none.
	starved atomic.Bool
	written atomic.Int64
	machine atomic.Pointer[fakeMachine]
}

func (h *fakeHost) program(id string) *program {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.programs[id] == nil {
		h.programs[id] = &program{}
	}
	return h.programs[id]
}

func failIf(set *atomic.Bool) error {
	if set.Load() {
		return errInjected
	}
	return nil
}

func (h *fakeHost) Launch(_ context.Context, launch machine.Launch) (Machine, error) {
	if err := failIf(&h.failLaunch); err != nil {
		return nil, err
	}
	m := &fakeMachine{host: h, program: h.program(launch.Sandbox.ID), instance: sandbox.NewID("i"), ended: make(chan struct{})}
	m.agent = agentclient.New(func(context.Context) (net.Conn, error) { return nil, errors.New("a fake machine has no agent") })
	m.program.machine.Store(m)
	return m, launch.BeforeRun(m.Placement())
}

func (h *fakeHost) Adopt(context.Context, sandbox.Sandbox) (Machine, error) { return nil, errInjected }
func (*fakeHost) Sweep([]sandbox.Placement) error                           { return nil }
func (*fakeHost) RemoveUnused(sandbox.Binaries, store.References) error     { return nil }
func (*fakeHost) NoteCreate(sandbox.Sandbox, string)                        {}
func (*fakeHost) TakeBooted(context.Context, sandbox.Sandbox) *warm.Ready   { return nil }

func (*fakeHost) Diff(context.Context, machine.Files, machine.Files, treediff.Options) (treediff.Result, error) {
	return treediff.Result{}, errInjected
}

func (*fakeHost) Grow(context.Context, string, int64) error   { return nil }
func (*fakeHost) Create(context.Context, string, int64) error { return nil }
func (*fakeHost) Clone(string, string) error                  { return nil }
func (*fakeHost) Remove(string) error                         { return nil }
func (*fakeHost) Allocated(string) (int64, error)             { return 0, nil }
func (*fakeHost) Path(name string) string                     { return name }
func (*fakeHost) OpenClone(string) (*os.File, error)          { return nil, errInjected }
func (*fakeHost) Reclaim() error                              { return nil }

func (h *fakeHost) Space() (disk.Space, error) {
	return disk.Space{Total: 100 * units.GiB, Free: h.freeDisk.Load()}, nil
}

func (h *fakeHost) measureMemory() (total, available int64, err error) {
	return 16 * units.GiB, h.freeMemory.Load(), nil
}

func (*fakeHost) CheckSize(sandbox.Sandbox) error { return nil }

func (h *fakeHost) Admit(context.Context, sandbox.Sandbox) (func(), error) {
	h.admissions.Add(1)
	return func() {}, failIf(&h.failAdmit)
}

func (*fakeHost) HoldStorage(context.Context, string, func() int64) (func(), error) {
	return func() {}, nil
}

// fakeMachine panics in the methods that no test here reaches.
type fakeMachine struct {
	Machine
	host     *fakeHost
	program  *program
	instance string
	agent    *agentclient.Client

	cpu          atomic.Int64
	frozen, died atomic.Bool
	ended        chan struct{}
	end          sync.Once
}

// fakeMemoryBytes is what the host gets back when a machine is removed.
const fakeMemoryBytes = units.GiB

func (m *fakeMachine) Agent() *agentclient.Client   { return m.agent }
func (m *fakeMachine) Placement() sandbox.Placement { return sandbox.Placement{Instance: m.instance} }
func (m *fakeMachine) Usage() cgroup.Usage          { return cgroup.Usage{} }
func (m *fakeMachine) Packets() uint64              { return 0 }
func (m *fakeMachine) Written() (int64, int64)      { return m.program.written.Load(), 0 }
func (m *fakeMachine) ImageBytes() int64            { return units.MiB }
func (m *fakeMachine) AwaitSeal(string)             {}
func (m *fakeMachine) RestoreLimit(string) error    { return nil }
func (m *fakeMachine) SyncDisks() error             { return nil }
func (m *fakeMachine) CheckPages() error            { return nil }
func (m *fakeMachine) Dying() bool                  { return m.died.Load() }
func (m *fakeMachine) Death() error                 { return sandbox.Errorf(sandbox.Internal, "its kernel panicked") }

func (m *fakeMachine) Brake(ctx context.Context) error { return m.Freeze(ctx) }
func (m *fakeMachine) Continue(context.Context) error  { return m.Thaw() }

func (m *fakeMachine) Freeze(context.Context) error {
	m.frozen.Store(!m.host.failFreeze.Load())
	return failIf(&m.host.failFreeze)
}

func (m *fakeMachine) Thaw() error {
	m.frozen.Store(false)
	return nil
}

func (m *fakeMachine) WaitPacket(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// CPU grows at each reading while the program spins.
func (m *fakeMachine) CPU() time.Duration {
	if m.program.spinning.Load() && !m.frozen.Load() {
		m.cpu.Add(int64(time.Second))
	}
	return time.Duration(m.cpu.Load())
}

func (m *fakeMachine) Activity(context.Context) (gvisor.Activity, error) {
	if m.frozen.Load() {
		return gvisor.Activity{}, gvisor.ErrNoAnswer
	}
	activity := gvisor.Activity{NextTimer: math.MaxInt64}
	if m.program.starved.Load() || m.program.spinning.Load() {
		activity.Runnable, activity.Job = 1, &gvisor.JobTimer{PID: 8, Process: "make"}
	} else if due := m.program.timer.Load(); due > time.Now().UnixNano() {
		activity.NextTimer = time.Until(time.Unix(0, due))
		activity.Job = &gvisor.JobTimer{In: activity.NextTimer, PID: 7, Process: "sleep"}
	} else if due != 0 {
		m.program.fired.CompareAndSwap(0, time.Now().UnixNano())
	}
	return activity, nil
}

func (m *fakeMachine) Hibernate(_, work context.Context, _ string) (int64, error) {
	select {
	case <-time.After(saveTime):
		return units.MiB, failIf(&m.host.failSave)
	case <-work.Done():
		return 0, context.Cause(work)
	}
}

func (m *fakeMachine) Wait() bool {
	<-m.ended
	return m.died.Load()
}

func (m *fakeMachine) crash() {
	m.died.Store(true)
	m.end.Do(func() { close(m.ended) })
}

func (m *fakeMachine) Remove(context.Context) {
	m.agent.Close()
	m.host.freeMemory.Add(fakeMemoryBytes)
	m.end.Do(func() { close(m.ended) })
}
