package lifecycle

import (
	"testing"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

func TestShortMemoryHibernatesTheLongestIdleThatHasNoTimerNear(t *testing.T) {
	inWorld(t, func(w *world) {
		policy := sandbox.Policy{AutoPause: time.Second}
		var ids []string
		for i := range 4 {
			id, p := w.create(policy, sandbox.Timeout{})
			p.spinning.Store(i == 0)
			if i == 1 {
				p.setTimer(time.Minute)
			}
			ids = append(ids, id)
			time.Sleep(3 * time.Second)
		}
		// The margin is 2 GiB, so one hibernation makes room.
		w.host.freeMemory.Store(2*units.GiB - fakeMemoryBytes/2)
		time.Sleep(3 * time.Second)
		for i, want := range []sandbox.State{sandbox.Running, sandbox.Paused, sandbox.Hibernated, sandbox.Paused} {
			w.after(0, ids[i], want)
		}
	})
}

func TestAStartThatFindsNoMemoryIsRefusedInTheEnd(t *testing.T) {
	inWorld(t, func(w *world) {
		_, p := w.create(quick, sandbox.Timeout{})
		p.spinning.Store(true)
		w.host.freeMemory.Store(units.GiB)
		if _, _, err := w.Create(w.ctx, sandbox.Request{Image: &sandbox.Image{}}); sandbox.KindOf(err) != sandbox.Exhausted {
			w.t.Errorf("the create gave %v", err)
		}
	})
}

func TestAShortDiskPausesOnlyWritersUntilThereIsRoom(t *testing.T) {
	inWorld(t, func(w *world) {
		writer, p := w.create(sandbox.Policy{}, sandbox.Timeout{})
		reader, _ := w.create(sandbox.Policy{}, sandbox.Timeout{})
		w.host.freeDisk.Store(3 * units.GiB) // The reserve is 4 GiB.
		w.after(2*time.Second, writer, sandbox.Running)
		p.written.Add(100 * units.MiB)
		w.after(time.Second, writer, sandbox.Paused)
		w.use(reader)
		if _, err := w.Acquire(w.ctx, writer); sandbox.KindOf(err) != sandbox.NoSpace {
			w.t.Errorf("a request to the writer gave %v", err)
		}
		w.host.freeDisk.Store(10 * units.GiB)
		w.after(time.Second, writer, sandbox.Running)
	})
}

func TestAJobsTimerFiresOnAShortDisk(t *testing.T) {
	inWorld(t, func(w *world) {
		id, p := w.create(sandbox.Policy{AutoPause: time.Second}, sandbox.Timeout{})
		p.setTimer(10 * time.Second)
		w.after(2*time.Second, id, sandbox.Paused)
		w.host.freeDisk.Store(3 * units.GiB)
		w.after(12*time.Second, id, sandbox.Paused)
		if p.fired.Load() == 0 {
			w.t.Error("the timer has not fired")
		}
	})
}
