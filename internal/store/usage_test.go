package store

import (
	"testing"
	"time"

	"torpor/internal/sandbox"
)

func newAccount(t *testing.T, s *Store) Account {
	t.Helper()
	put(t, s, sandbox.Sandbox{ID: "a", Team: "t", Name: "n", CreatedAt: instant(0), Resources: sandbox.Resources{CPUs: 2, MemoryBytes: 1 << 33}})
	account, _, err := s.AccountNamed(t.Context(), "t", "n")
	return must(account, err)(t)
}

func usedBy(t *testing.T, s *Store, step time.Duration) (total Amounts, spans int) {
	t.Helper()
	accounts, all, err := s.Usage(t.Context(), UsageFilter{Team: "t", From: instant(0), To: instant(86400), Step: step})
	expect(t, "accounts", len(must(accounts, err)(t)), 1)
	for _, span := range all {
		total.CPUSeconds, total.Wakes = total.CPUSeconds+span.CPUSeconds, total.Wakes+span.Wakes
	}
	return total, len(all)
}

func minuteOfWork(minute int) Span {
	return Span{"a", "t", instant(60 * minute), instant(60*minute + 60), Amounts{CPUSeconds: 30, SampledSeconds: 60, Wakes: 1}}
}

func bookingsCountOnce(t *testing.T, s *Store) {
	ctx, was := t.Context(), newAccount(t, s)
	next := was
	next.State, next.StoredBytes = sandbox.Running, 1<<40
	for what, booking := range map[string]Booking{"events": {EventSeq: 5}, "an account": {Accounts: []AccountChange{{was, next}}}} {
		booking.Spans, booking.Cursors = []Span{minuteOfWork(0)}, []Cursor{{"i", time.Hour, instant(60)}}
		expect(t, "bookings of "+what, together(4, func(int) error { return s.Book(ctx, booking) }), 1)
	}
	total, _ := usedBy(t, s, time.Hour)
	expect(t, "usage", total, Amounts{CPUSeconds: 60, Wakes: 2})
	expect(t, "progress", must(s.BookedEventSeq(ctx))(t), int64(5))
	expect(t, "totals", must(s.StateTotals(ctx, "t"))(t), []StateTotal{{"t", sandbox.Running, 1, 2, 1 << 33, 1 << 40}})
	expect(t, "the last sample", must(s.LastSampled(ctx, "a"))(t).UTC(), instant(60))
	busy, _, err := s.BusyCPUs(ctx, "t", "", instant(0))
	expect(t, "busy CPUs", must(busy, err)(t), 0.5)
	for before, want := range []int{1, 0} {
		check(t, s.DeleteCursors(ctx, instant(60+before)))
		expect(t, "cursors", len(must(s.Cursors(ctx))(t)), want)
	}
}

func rollUpKeepsTotals(t *testing.T, s *Store) {
	newAccount(t, s)
	var booking Booking
	for minute := range 12 {
		booking.Spans = append(booking.Spans, minuteOfWork(minute))
	}
	check(t, s.Book(t.Context(), booking))
	expect(t, "roll-ups", together(4, func(int) error { return s.RollUp(t.Context(), 0, 5*time.Minute, instant(600)) }), 4)
	total, spans := usedBy(t, s, time.Minute)
	expect(t, "usage", total, Amounts{CPUSeconds: 360, Wakes: 12})
	expect(t, "spans", spans, 4)
}

func earlierSizesAreKept(t *testing.T, s *Store) {
	newAccount(t, s)
	check(t, s.Book(t.Context(), Booking{Spans: []Span{minuteOfWork(0), minuteOfWork(1), minuteOfWork(2)}}))
	put(t, s, sandbox.Sandbox{ID: "a", Team: "t", CreatedAt: instant(0), StateSince: instant(120), Resources: sandbox.Resources{CPUs: 8, MemoryBytes: 1 << 34}})
	check(t, s.RollUp(t.Context(), 0, 5*time.Minute, instant(600)))
	accounts, spans, err := s.Usage(t.Context(), UsageFilter{Team: "t", From: instant(0), To: instant(86400), Step: time.Hour})
	workByCPUs := map[int]float64{}
	for _, span := range must(spans, err)(t) {
		workByCPUs[accounts[0].At(span.Start).CPUs] += span.CPUSeconds
	}
	expect(t, "CPU seconds by size", workByCPUs, map[int]float64{2: 60, 8: 30})
}
