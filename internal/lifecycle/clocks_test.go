package lifecycle

import (
	"testing"
	"time"

	"torpor/internal/sandbox"
)

func TestMaxRuntimeCountsOnlyRunningTime(t *testing.T) {
	inWorld(t, func(w *world) {
		id, p := w.create(sandbox.Policy{AutoPause: 5 * time.Second, MaxRuntime: 10 * time.Second}, sandbox.Timeout{})
		w.after(30*time.Second, id, sandbox.Paused)
		p.spinning.Store(true)
		w.use(id)
		w.after(4*time.Second, id, sandbox.Running)
		w.after(2*time.Second, id, sandbox.Paused)
		if _, err := w.Acquire(w.ctx, id); err == nil {
			w.t.Error("a request woke it with no runtime left")
		}
		_, err := w.Extend(w.ctx, id, 5*time.Second)
		w.must(err)
		w.after(4*time.Second, id, sandbox.Running)
	})
}

func TestAutoDeleteIsAnnouncedAndAUseCallsItOff(t *testing.T) {
	inWorld(t, func(w *world) {
		policy := quick
		policy.AutoDelete = time.Minute
		id, _ := w.create(policy, sandbox.Timeout{})
		w.after(50*time.Second, id, sandbox.Hibernated)
		if notices := w.events(id, sandbox.EventDeleteSoon); len(notices) != 1 {
			w.t.Errorf("its notices are %v, want one", notices)
		}
		w.use(id)
		w.after(58*time.Second, id, sandbox.Hibernated)
		time.Sleep(4 * time.Second)
		if _, err := w.Get(w.ctx, id); sandbox.KindOf(err) != sandbox.NotFound {
			w.t.Errorf("after its time, Get gives %v", err)
		}
	})
}

func TestATimeoutWaitsForWorkOnlyUntilTheGraceHasPassed(t *testing.T) {
	inWorld(t, func(w *world) {
		timeout := sandbox.Timeout{Length: 10 * time.Second, Action: sandbox.PauseWhenIdle}
		idle, _ := w.create(sandbox.Policy{}, timeout)
		busy, p := w.create(sandbox.Policy{}, timeout)
		p.spinning.Store(true)
		w.after(11*time.Second, idle, sandbox.Paused)
		w.use(busy)
		w.after(grace-time.Second, busy, sandbox.Running)
		if sb := w.after(2*time.Second, busy, sandbox.Paused); sb.Cause != sandbox.CauseTimeout {
			w.t.Errorf("it was paused for %s", sb.Cause)
		}
	})
}

func TestAnExpiredSandboxCanBeRecoveredUntilItsRetentionEnds(t *testing.T) {
	inWorld(t, func(w *world) {
		timeout := sandbox.Timeout{Length: 10 * time.Second, Action: sandbox.Expire}
		kept, _ := w.create(quick, timeout)
		left, _ := w.create(quick, timeout)
		w.after(time.Minute, kept, sandbox.Expired)
		sb, err := w.Recover(w.ctx, kept)
		w.must(err)
		if sb.State != sandbox.Running || sb.Boots != 1 {
			w.t.Errorf("it is %s after %d boots, want it running with its memory", sb.State, sb.Boots)
		}
		time.Sleep(15 * time.Second)
		if _, err := w.Get(w.ctx, left); sandbox.KindOf(err) != sandbox.NotFound {
			w.t.Errorf("after its retention, Get gives %v", err)
		}
	})
}
