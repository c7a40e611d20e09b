package fair

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func enter(t *testing.T, g *Gate, group string) func() {
	leave, err := g.Enter(t.Context(), group)
	if err != nil {
		t.Error(err)
	}
	return leave
}

func TestGroupsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(1, time.Hour)
		leave := enter(t, g, "a")
		var order []string
		var all sync.WaitGroup
		for name := range strings.FieldsSeq("a1 a2 a3 a4 b1 b2 c1") {
			all.Go(func() {
				defer enter(t, g, name[:1])()
				order = append(order, name)
			})
			synctest.Wait()
		}
		leave()
		all.Wait()
		if got, want := strings.Join(order, " "), "a1 b1 c1 a2 b2 a3 a4"; got != want || g.Busy() {
			t.Errorf("the order was %s, want %s; busy = %t", got, want, g.Busy())
		}
	})
}

func TestCallersThatNeverLeaveHoldUpNobodyForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := NewGate(2, time.Second), time.Now()
		for range 100 {
			go enter(t, g, "stuck")
		}
		synctest.Wait()
		enter(t, g, "other")()
		if waited := time.Since(start); waited != time.Second {
			t.Errorf("another group waited %s, want one stay", waited)
		}
		time.Sleep(48 * time.Second)
		if !g.Busy() {
			t.Error("100 callers passed two places in less than 50 stays")
		}
		time.Sleep(2 * time.Second)
		if g.Busy() {
			t.Error("a place was never freed")
		}
	})
}

func TestOnlyCallersThatWaitAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := NewGate(1, time.Second), time.Now()
		var reports []time.Duration
		g.OnQueue = func() { reports = append(reports, time.Since(start)) }
		enter(t, g, "stuck")
		enter(t, g, "other")()
		enter(t, g, "other")()
		if want := []time.Duration{0, time.Second}; !slices.Equal(reports, want) {
			t.Errorf("the queue was reported at %v, want %v", reports, want)
		}
	})
}

func TestAPlaceIsFreedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(1, time.Second)
		late := enter(t, g, "a")
		defer enter(t, g, "a")()
		late()
		late()
		if !g.Busy() {
			t.Error("a caller that had lost its place freed another's")
		}
	})
}

func TestCallersThatGiveUpTakeNoPlaceWithThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(1, time.Hour)
		leave := enter(t, g, "a")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := g.Enter(ctx, "b"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want the deadline", err)
		}
		leave()
		// Each of these is given the place and gives up at the same moment.
		for range 100 {
			if leave, err := g.Enter(ctx, "b"); err == nil {
				leave()
			}
		}
		if g.Busy() {
			t.Error("a place was lost")
		}
	})
}
