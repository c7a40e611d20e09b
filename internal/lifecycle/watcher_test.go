package lifecycle

import (
	"testing"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

func TestAnOverdueHibernationWaitsOnlyForAnEarlierPause(t *testing.T) {
	for name, c := range map[string]struct {
		state       sandbox.State
		autoPause   time.Duration
		pauseFailed bool
		due         bool
	}{
		"the pause is overdue too": {state: sandbox.Running, autoPause: time.Second},
		"it has paused":            {state: sandbox.Paused, autoPause: time.Second, due: true},
		"the pause failed":         {state: sandbox.Running, autoPause: time.Second, pauseFailed: true, due: true},
		"the pause comes later":    {state: sandbox.Running, autoPause: time.Hour, due: true},
		"it never pauses":          {state: sandbox.Running, autoPause: units.Never, due: true},
	} {
		w := &watcher{owner: &owner{lastBusy: time.Now().Add(-2 * time.Minute)}}
		if c.pauseFailed {
			w.rests[pauseIdle].gap = minRetryGap
		}
		sb := sandbox.Sandbox{State: c.state, Policy: sandbox.Policy{AutoPause: c.autoPause, HibernateAfter: time.Minute}}
		if due := isDue(w.dueAt(hibernateIdle, sb)); due != c.due {
			t.Errorf("%s: due = %v", name, due)
		}
	}
}
