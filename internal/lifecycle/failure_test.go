package lifecycle

import (
	"strings"
	"testing"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

func TestAFailedHibernationLeavesTheSandboxAsItWasAndBacksOff(t *testing.T) {
	inWorld(t, func(w *world) {
		id, p := w.create(quick, sandbox.Timeout{})
		w.host.failSave.Store(true)
		// The attempts are at 20 s, and then 5, 10 and 20 s after each failure.
		sb := w.after(time.Minute, id, sandbox.Paused)
		if attempts := len(w.events(id, sandbox.EventHibernate)); attempts != 4 || sb.Problem == "" || !p.machine.Load().frozen.Load() {
			w.t.Errorf("after %d attempts, its problem is %q", attempts, sb.Problem)
		}
		w.host.failSave.Store(false)
		if sb := w.after(40*time.Second, id, sandbox.Hibernated); sb.Problem != "" {
			w.t.Errorf("its problem is still %q", sb.Problem)
		}
	})
}

func TestAFailedWakeKeepsTheMemoryAndATimerTriesAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		id, p := w.create(quick, sandbox.Timeout{})
		p.setTimer(time.Minute)
		w.after(21*time.Second, id, sandbox.Hibernated)
		w.host.failLaunch.Store(true)
		if _, err := w.Acquire(w.ctx, id); err == nil {
			w.t.Error("the wake did not fail")
		}
		w.after(50*time.Second, id, sandbox.Hibernated)
		w.host.failLaunch.Store(false)
		time.Sleep(12 * time.Second)
		if sb := w.get(id); p.fired.Load() == 0 || sb.Boots != 1 {
			w.t.Errorf("the timer has not fired in the sandbox's first boot: %v", w.events(id, ""))
		}
	})
}

func TestACrashIsReportedAndTheNextRequestBootsFromDisk(t *testing.T) {
	inWorld(t, func(w *world) {
		id, p := w.create(quick, sandbox.Timeout{})
		p.machine.Load().crash()
		w.after(time.Millisecond, id, sandbox.Hibernated)
		if lost := w.events(id, sandbox.EventMemoryLost); len(lost) != 1 || !strings.Contains(lost[0].Detail, "panicked") {
			w.t.Errorf("its losses are %v", lost)
		}
		w.use(id)
		if boots := w.get(id).Boots; boots != 2 {
			w.t.Errorf("it has booted %d times", boots)
		}
	})
}

func TestARestartWakesOnlyTheSandboxesThatWereAtWork(t *testing.T) {
	inWorld(t, func(w *world) {
		idle, _ := w.create(quick, sandbox.Timeout{})
		busy, p := w.create(quick, sandbox.Timeout{})
		p.spinning.Store(true)
		w.restart()
		w.after(time.Second, busy, sandbox.Running)
		w.after(0, idle, sandbox.Hibernated)
	})
}

func TestAStopThatCannotSaveMemoryKeepsTheFilesAndSaysSo(t *testing.T) {
	inWorld(t, func(w *world) {
		id, _ := w.create(quick, sandbox.Timeout{})
		disk := w.get(id).Saved.Disk
		w.host.failSave.Store(true)
		w.restart()
		sb := w.after(0, id, sandbox.Hibernated)
		if sb.Saved != (sandbox.Saved{Disk: disk}) || len(w.events(id, sandbox.EventMemoryLost)) != 1 {
			w.t.Errorf("it has %v, and the events %v", sb.Saved, w.events(id, ""))
		}
	})
}

func TestAStopOnAFullDiskDoesNotWaitForTheSaveThatItAbandoned(t *testing.T) {
	inWorld(t, func(w *world) {
		id, _ := w.create(quick, sandbox.Timeout{})
		time.Sleep(quick.HibernateAfter + saveTime/2)
		w.host.freeDisk.Store(units.GiB)
		stopped := time.Now()
		w.restart()
		if took := time.Since(stopped); took > 5*time.Second {
			w.t.Errorf("the stop took %v", took)
		}
		w.after(0, id, sandbox.Hibernated)
	})
}

func TestWorkThatAQuotaRefusesDoesNotGoOnInThaws(t *testing.T) {
	inWorld(t, func(w *world) {
		id, p := w.create(sandbox.Policy{AutoPause: time.Second}, sandbox.Timeout{})
		p.setTimer(5 * time.Second)
		w.after(2*time.Second, id, sandbox.Paused)
		w.host.failAdmit.Store(true)
		p.spinning.Store(true)
		w.after(30*time.Second, id, sandbox.Paused)
		if attempts := w.host.admissions.Load(); attempts > 5 {
			w.t.Errorf("it asked to run %d times in 30 s", attempts)
		}
		w.host.failAdmit.Store(false)
		w.after(20*time.Second, id, sandbox.Running)
	})
}
