package meter

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"torpor/internal/sandbox"
)

// BenchmarkSleepingFleet times the meter and its real store beside 10,000 hibernated sandboxes and
// 200 paused ones. The guests are stand-ins, so it leaves out the reading of their cgroups.
func BenchmarkSleepingFleet(b *testing.B) {
	w := newWorld(b)
	for i := range 10_200 {
		id := fmt.Sprint("s", i)
		w.create(id, "red", nil)
		w.now = w.now.Add(time.Millisecond)
		if i < 200 {
			w.change(id, sandbox.EventPause, sandbox.Paused)
		} else {
			w.change(id, sandbox.EventHibernate, sandbox.Hibernated)
		}
	}
	w.tick(SampleInterval)

	run := func(name string, work func()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				work()
			}
		})
	}
	run("report", func() { w.report(Query{}) })
	run("report-of-one", func() { w.report(Query{Sandbox: "s7"}) })
	run("totals", func() {
		_, err := w.meter.StateTotals(b.Context(), "red")
		w.must(err)
	})
	run("scrape", func() {
		w.meter.ServeMetrics(httptest.NewRecorder(), httptest.NewRequestWithContext(w.system(), http.MethodGet, "/metrics", nil))
	})
	run("minute", func() {
		for range time.Minute / SampleInterval {
			w.tick(SampleInterval)
		}
	})
}
