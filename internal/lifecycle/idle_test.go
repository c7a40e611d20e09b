package lifecycle

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
)

func TestTheDefaultClocksPauseAndThenHibernate(t *testing.T) {
	inWorld(t, func(w *world) {
		id, _ := w.create(sandbox.Policy{}, sandbox.Timeout{})
		w.after(14*time.Second, id, sandbox.Running)
		w.after(2*time.Second, id, sandbox.Paused)
		w.after(10*time.Minute-17*time.Second, id, sandbox.Paused)
		w.after(2*time.Second, id, sandbox.Hibernated)
		w.use(id)
		w.after(14*time.Second, id, sandbox.Running)
	})
}

func TestWhatKeepsASandboxAwake(t *testing.T) {
	for name, begin := range map[string]func(w *world, id string, p *program) (end func()){
		"work": func(_ *world, _ string, p *program) func() {
			p.spinning.Store(true)
			return func() { p.spinning.Store(false) }
		},
		"a job that gets no CPU": func(_ *world, _ string, p *program) func() {
			p.starved.Store(true)
			return func() { p.starved.Store(false) }
		},
		"a request": func(w *world, id string, _ *program) func() {
			pin, err := w.Acquire(w.ctx, id)
			w.must(err)
			return pin.Release
		},
		"a client that waits": func(w *world, id string, _ *program) func() {
			return w.AddWaiter(id, func(context.Context, *agentclient.Client) bool { return true })
		},
		"keep-awake": func(w *world, id string, _ *program) func() {
			_, err := w.KeepAwake(w.ctx, id, 30*time.Second)
			w.must(err)
			return func() {}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				id, p := w.create(quick, sandbox.Timeout{})
				end := begin(w, id, p)
				w.after(30*time.Second, id, sandbox.Running)
				end()
				w.after(22*time.Second, id, sandbox.Hibernated)
			})
		})
	}
}

func TestAnOverdueHibernationWaitsForAnEarlierPauseUnlessThatFails(t *testing.T) {
	for name, pauseFails := range map[string]bool{"it pauses first": false, "the pause fails": true} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				id, _ := w.create(sandbox.Policy{AutoPause: time.Second, HibernateAfter: 2 * time.Second}, sandbox.Timeout{})
				w.host.failFreeze.Store(pauseFails)
				// Holding the turn makes both clocks overdue.
				_, err := w.do(w.ctx, id, turn{}, func(context.Context, *controller) error {
					time.Sleep(3 * time.Second)
					return nil
				})
				w.must(err)
				w.after(time.Second, id, sandbox.Hibernated)
				if from := w.events(id, sandbox.EventHibernate)[0].From; (from == sandbox.Running) != pauseFails {
					w.t.Errorf("it hibernated from %s", from)
				}
			})
		})
	}
}

func TestARequestAbandonsAnIdleHibernation(t *testing.T) {
	inWorld(t, func(w *world) {
		id, _ := w.create(quick, sandbox.Timeout{})
		time.Sleep(quick.HibernateAfter + saveTime/2)
		asked := time.Now()
		w.use(id)
		if waited := time.Since(asked); waited > 0 {
			w.t.Errorf("the request waited %v for the save", waited)
		}
		w.after(time.Second, id, sandbox.Running)
		if saves := w.events(id, sandbox.EventHibernate); len(saves) != 1 || saves[0].Error == "" {
			w.t.Errorf("its hibernations are %v, want one that was abandoned", saves)
		}
	})
}

func TestRacingRequestsShareOneWake(t *testing.T) {
	inWorld(t, func(w *world) {
		id, _ := w.create(quick, sandbox.Timeout{})
		w.after(21*time.Second, id, sandbox.Hibernated)
		var served atomic.Int32
		for range 10 {
			go func() {
				if pin, err := w.Acquire(w.ctx, id); err == nil {
					served.Add(1)
					pin.Release()
				}
			}()
		}
		w.after(time.Second, id, sandbox.Running)
		if wakes := w.events(id, sandbox.EventWake); len(wakes) != 1 || served.Load() != 10 {
			w.t.Errorf("%d requests were served, with the wakes %v", served.Load(), wakes)
		}
	})
}

func TestAJobsTimerFiresOnTime(t *testing.T) {
	for name, c := range map[string]struct {
		policy  sandbox.Policy
		restart bool
		asleep  sandbox.State
	}{
		"in a pause":       {policy: sandbox.Policy{AutoPause: time.Second, HibernateAfter: units.Never}, asleep: sandbox.Paused},
		"in a hibernation": {policy: quick, asleep: sandbox.Hibernated},
		"after a restart":  {policy: sandbox.Policy{AutoPause: time.Second}, restart: true, asleep: sandbox.Hibernated},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				id, p := w.create(c.policy, sandbox.Timeout{})
				p.setTimer(100 * time.Second)
				due := time.Unix(0, p.timer.Load())
				if c.restart {
					w.restart()
				}
				if sb := w.after(time.Minute, id, c.asleep); !sb.WakeAt().Equal(due) {
					w.t.Errorf("it will be woken at %v, want %v", sb.WakeAt(), due)
				}
				time.Sleep(time.Minute)
				if late := time.Unix(0, p.fired.Load()).Sub(due); late < 0 || late > time.Second {
					w.t.Errorf("the timer was %v late", late)
				}
			})
		})
	}
}

func TestATimerThatIsNearKeepsASandboxInMemory(t *testing.T) {
	inWorld(t, func(w *world) {
		id, p := w.create(quick, sandbox.Timeout{})
		p.setTimer(30 * time.Second)
		w.after(29*time.Second, id, sandbox.Paused)
		w.after(2*time.Second, id, sandbox.Hibernated)
	})
}

func TestAUsersHibernationStopsTimers(t *testing.T) {
	inWorld(t, func(w *world) {
		id, p := w.create(quick, sandbox.Timeout{})
		p.setTimer(time.Minute)
		w.after(21*time.Second, id, sandbox.Hibernated)
		_, err := w.Hibernate(w.ctx, id, HibernateOptions{})
		w.must(err)
		w.after(time.Minute, id, sandbox.Hibernated)
		if wakes := w.events(id, sandbox.EventWake); len(wakes) > 0 {
			w.t.Errorf("it woke: %v", wakes)
		}
	})
}
