package store

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"torpor/internal/sandbox"
	"torpor/test/postgres"
)

// BenchmarkTransitions has each worker store one sandbox again and again, as pauses and wakes do, a
// millisecond from the database. It fails unless commits with an event gain from more workers at least
// 0.8 times as much as those without.
func BenchmarkTransitions(b *testing.B) {
	const many, leastRatio = 8, 0.8
	server := postgres.Start(b)
	link := postgres.NewLink(b, server)
	link.SetRoundTrip(time.Millisecond)
	url := link.URL(server.NewDatabase(b))
	var stores []*Store
	for i := range many {
		s, err := OpenPostgres(b.Context(), url, fmt.Sprint("w", i))
		if err != nil {
			b.Fatal(err)
		}
		defer s.Close()
		stores = append(stores, s)
	}
	// The cases take turns, so that other work on the machine slows all alike.
	cases := []struct {
		workers, events int
		rate            float64
	}{{1, 0, 0}, {1, 1, 0}, {many, 0, 0}, {many, 1, 0}}
	for b.Loop() {
		for i, c := range cases {
			cases[i].rate += commitRate(b, stores[:c.workers], c.events)
		}
	}
	for _, c := range cases {
		b.ReportMetric(c.rate/float64(b.N), fmt.Sprintf("commits/s(workers=%d,events=%d)", c.workers, c.events))
	}
	ratio := (cases[3].rate / cases[1].rate) / (cases[2].rate / cases[0].rate)
	b.ReportMetric(ratio, "scaling-ratio")
	if ratio < leastRatio {
		b.Errorf("commits with events scale %.2f times as well as those without, want at least %v: %+v", ratio, leastRatio, cases)
	}
}

// commitRate returns the commits a second of a short run. That lasts until readers can see the last event.
func commitRate(b *testing.B, stores []*Store, events int) float64 {
	const length = 500 * time.Millisecond
	var commits atomic.Int64
	began := time.Now()
	finished := together(len(stores), func(i int) (err error) {
		sb := sandbox.Sandbox{ID: fmt.Sprint(i), Team: "t", Saved: sandbox.Saved{Disk: "d"}, Owner: sandbox.Owner{Worker: stores[i].Worker()}}
		commit := Commit{Sandbox: &sb, Events: make([]sandbox.Event, events)}
		for ; err == nil && time.Since(began) < length; commit.Fenced = &sb {
			err = stores[i].Apply(b.Context(), commit)
			commits.Add(1)
		}
		return err
	})
	if err := stores[0].CatchUp(b.Context()); err != nil || finished != len(stores) {
		b.Fatalf("%d of %d workers finished: %v", finished, len(stores), err)
	}
	return float64(commits.Load()) / time.Since(began).Seconds()
}
