package store

import (
	"fmt"
	"sync/atomic"
	"testing"

	"torpor/internal/sandbox"
	"torpor/test/postgres"
)

// BenchmarkTransitions has eight workers store a sandbox each, as a pause or a wake does. Without
// the event they would not take turns.
func BenchmarkTransitions(b *testing.B) {
	for _, events := range []int{0, 1} {
		b.Run(fmt.Sprint("events=", events), func(b *testing.B) {
			const workers = 8
			url := postgres.NewDatabase(b)
			var stores []*Store
			for i := range workers {
				s, err := OpenPostgres(b.Context(), url, fmt.Sprint("w", i))
				if err != nil {
					b.Fatal(err)
				}
				defer s.Close()
				stores = append(stores, s)
			}
			var done atomic.Int64
			b.ResetTimer()
			finished := together(workers, func(i int) (err error) {
				sb := sandbox.Sandbox{ID: fmt.Sprint(i), Team: "t", Saved: sandbox.Saved{Disk: "d"}, Owner: sandbox.Owner{Worker: stores[i].Worker()}}
				commit := Commit{Sandbox: &sb, Events: make([]sandbox.Event, events)}
				for ; err == nil && done.Add(1) <= int64(b.N); commit.Fenced = &sb {
					err = stores[i].Apply(b.Context(), commit)
				}
				return err
			})
			if finished != workers {
				b.Fatal("a commit failed")
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "commits/s")
		})
	}
}
