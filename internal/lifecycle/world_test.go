package lifecycle

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/host/capacity"
	"torpor/internal/host/datadir"
	"torpor/internal/host/statefiles"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	saveTime = 100 * time.Millisecond
	grace    = time.Minute
)

// world is a manager on fake machines, a real store and a fake clock.
type world struct {
	*Manager
	t    *testing.T
	ctx  context.Context
	host *fakeHost
}

func inWorld(t *testing.T, test func(w *world)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
		w := &world{t: t, ctx: sandbox.WithActor(context.Background(), sandbox.Actor{Team: "team"}), host: &fakeHost{programs: map[string]*program{}}}
		w.host.freeMemory.Store(8 * units.GiB)
		w.host.freeDisk.Store(50 * units.GiB)
		records, err := store.Open(w.ctx, filepath.Join(dir, "torpor.db"))
		w.must(err)
		defer records.Close()
		disk := capacity.NewDisk(w.host, func() int64 { return 0 })
		w.start(Options{
			Store: records, Files: statefiles.New(records, w.host, datadir.Dir(dir), log), Disk: disk, Memory: capacity.NewMemory(w.host.measureMemory, nil),
			Machines: w.host, Fleet: Solo{}, Archive: NoArchive{disk}, Quota: w.host, FinalSample: func(sandbox.Sample) {}, Log: log,
			ExpiredRetention: time.Minute, TimeoutGrace: grace,
		})
		defer func() { w.must(w.Shutdown(w.ctx)) }()
		test(w)
	})
}

func (w *world) start(opts Options) {
	w.Manager = New(opts)
	w.must(w.Start(w.ctx))
}

func (w *world) restart() {
	w.must(w.Shutdown(w.ctx))
	w.start(w.opts)
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// quick has the default clocks' order, at a length that takes fewer ticks.
var quick = sandbox.Policy{AutoPause: 5 * time.Second, HibernateAfter: 20 * time.Second}

func (w *world) create(policy sandbox.Policy, timeout sandbox.Timeout) (id string, running *program) {
	w.t.Helper()
	sb, _, err := w.Create(w.ctx, sandbox.Request{Image: &sandbox.Image{}, Policy: policy, Timeout: timeout})
	w.must(err)
	return sb.ID, w.host.program(sb.ID)
}

func (w *world) get(id string) sandbox.Sandbox {
	w.t.Helper()
	sb, err := w.Get(w.ctx, id)
	w.must(err)
	return sb
}

// after lets time pass, and then wants a state.
func (w *world) after(length time.Duration, id string, want sandbox.State) sandbox.Sandbox {
	w.t.Helper()
	time.Sleep(length)
	synctest.Wait()
	sb := w.get(id)
	if sb.State != want {
		w.t.Fatalf("after %v it is %s, want %s; its events are %v", length, sb.State, want, w.events(id, ""))
	}
	return sb
}

func (w *world) use(id string) {
	w.t.Helper()
	pin, err := w.Acquire(w.ctx, id)
	w.must(err)
	pin.Release()
}

// events returns those of one type, or all if that is empty.
func (w *world) events(id string, kind sandbox.EventType) []sandbox.Event {
	w.t.Helper()
	all, err := w.Events(w.ctx, sandbox.EventFilter{SandboxID: id})
	w.must(err)
	return slices.DeleteFunc(all, func(event sandbox.Event) bool { return kind != "" && event.Type != kind })
}

func (p *program) setTimer(in time.Duration) { p.timer.Store(time.Now().Add(in).UnixNano()) }
