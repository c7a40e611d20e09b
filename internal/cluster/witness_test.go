package cluster

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"torpor/internal/store"
)

type fakeBrake struct{ until atomic.Pointer[time.Time] }

func (b *fakeBrake) RunFor(since time.Time, length time.Duration) error {
	b.until.Store(new(since.Add(length)))
	return nil
}

const testLease = 12 * time.Second

// renewed returns a member that has just renewed its lease for the last time, among other workers.
func renewed(others ...store.Worker) *Member {
	m := &Member{
		opts:    Options{Config: Config{Lease: testLease, FailoverGrace: time.Minute}, Store: new(store.Store), Brake: new(fakeBrake), Log: slog.New(slog.DiscardHandler)},
		workers: others, readAt: time.Now(), named: map[string]time.Time{}, runUntil: time.Now().Add(usableFor * time.Second),
	}
	m.terms()
	m.noteRenewal(time.Now())
	return m
}

func readyWorker(id string) store.Worker {
	return store.Worker{ID: id, Phase: store.Ready, Lease: testLease, LeaseLeft: testLease, HeedsWitnesses: true}
}

func TestGuestsRunOnOnlyWhileEveryWitnessPromises(t *testing.T) {
	a, b := readyWorker("a"), readyWorker("b")
	for name, c := range map[string]struct {
		others []store.Worker
		// b is silent between these seconds.
		silentFrom, silentTo int
		// frozenAt is in seconds too. It is zero if the guests get no more than their lease.
		frozenAt int
	}{
		"to the end of the grace":  {others: []store.Worker{a, b}, frozenAt: 70},
		"over a short silence":     {others: []store.Worker{a, b}, silentFrom: 20, silentTo: 25, frozenAt: 70},
		"but never after a gap":    {others: []store.Worker{a, b}, silentFrom: 20, silentTo: 30, frozenAt: 29},
		"nor with one witness off": {others: []store.Worker{a, b}, silentTo: 99},
		"nor alone":                {},
		"nor beside an old worker": {others: []store.Worker{a, {ID: "old", Phase: store.Ready}}},
	} {
		synctest.Test(t, func(t *testing.T) {
			m, began := renewed(c.others...), time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			m.RideOutFailovers(ctx, func(_ context.Context, w store.Worker) error {
				m.terms() // A renewal is tried meanwhile, with a stale view.
				if now := int(time.Since(began).Seconds()); w.ID == "b" && now >= c.silentFrom && now < c.silentTo {
					return errors.New("no answer")
				}
				return nil
			})
			frozenAt := 0
			if brake, _ := m.opts.Brake.(*fakeBrake); brake.until.Load() != nil {
				frozenAt = int(brake.until.Load().Sub(began).Seconds())
			}
			if frozenAt != c.frozenAt || m.CheckLease() == nil {
				t.Errorf("%s: the guests were frozen at %d s, want %d", name, frozenAt, c.frozenAt)
			}
		})
	}
}

func TestOnlyAWorkerWithoutTheDatabasePromises(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := renewed()
		want := func(when string, promises, unbound bool) {
			t.Helper()
			if got := [2]bool{m.Promise(m.ID()) == nil, !m.terms().UnboundAt.IsZero()}; got != [2]bool{promises, unbound} {
				t.Errorf("%s, it promises and is unbound: %v", when, got)
			}
		}
		renewFor := func(length time.Duration) {
			for began := time.Now(); time.Since(began) < length; time.Sleep(time.Second) {
				m.noteRenewal(time.Now())
			}
		}
		want("with the database", false, true)
		time.Sleep(testLease / 2)
		if m.Promise("another") == nil {
			t.Error("it promised in another's name")
		}
		want("without it", true, false)
		renewFor(testLease / 2)
		want("just after its return", true, false)
		renewFor(testLease - time.Second)
		want("while its last promise lasts", false, false)
		renewFor(2 * time.Second)
		want("after that", false, true)
	})
}
