// Package meter records what each sandbox uses, and reports it. Nothing here wakes a sandbox.
//
// Time in each state comes from the stored events, and so is exact. CPU and resident memory come
// from samples of live guests. Both are booked as spans, each in one transaction with the cursor
// that says how far the meter has read.
package meter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// SampleInterval is the most usage that a crash can lose.
	SampleInterval = 5 * time.Second
	rollUpInterval = 5 * time.Minute
	// freshEnough lets readers share a sample, so that polling cannot multiply the writes.
	freshEnough = time.Second
	day         = 24 * time.Hour
)

// tiers says at what age spans are merged, and into what steps. Days are kept for ever.
var tiers = []struct{ age, step time.Duration }{
	{time.Hour, 5 * time.Minute},
	{2 * day, time.Hour},
	{35 * day, day},
}

// Options are a Meter's sources.
type Options struct {
	Store *store.Store
	// Samples reads the live guests of the wanted sandboxes.
	Samples func(wanted func(id string) bool) []sandbox.Sample
	// Finals is where the last sample of each guest arrives.
	Finals    *Finals
	DiskBytes DiskBytes
	// RatesFile holds the operator's rate cards. While it does not exist, the shipped ones apply.
	RatesFile string
	Log       *slog.Logger
	// Collectors add to the metrics.
	Collectors []prometheus.Collector
	// Now is time.Now unless a test sets it.
	Now func() time.Time
}

// Meter books and reports usage.
type Meter struct {
	opts    Options
	metrics *metrics

	// sampling is taken before mu.
	sampling      sync.Mutex
	guests        map[string]guest // by instance
	sampledAt     time.Time
	restersReadAt time.Time

	// mu is held through each booking, and never while calling opts.Samples.
	mu         sync.Mutex
	noticedSeq int64
	// resting holds the sandboxes that have been read since they paused.
	resting map[string]bool
	// restEnded holds when each of those left its pause, until it is read again.
	restEnded map[string]time.Time
}

// Open resumes from the stored cursors.
func Open(ctx context.Context, opts Options) (*Meter, error) {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	m := &Meter{
		opts: opts, metrics: newMetrics(opts.Collectors),
		guests: map[string]guest{}, resting: map[string]bool{}, restEnded: map[string]time.Time{},
	}
	_, _ = m.cards() // This logs a mistake in the rate cards at once. It must not keep the server from starting.
	cursors, err := opts.Store.Cursors(ctx)
	if err != nil {
		return nil, fmt.Errorf("open meter: %w", err)
	}
	for _, cursor := range cursors {
		m.guests[cursor.Instance] = guest{Cursor: cursor}
	}
	if m.noticedSeq, err = opts.Store.BookedEventSeq(ctx); err != nil {
		return nil, fmt.Errorf("open meter: %w", err)
	}
	return m, nil
}

// now is on the wall clock alone, and as fine as the store keeps it.
func (m *Meter) now() time.Time { return m.opts.Now().Truncate(time.Microsecond) }

// Run books usage until ctx ends. Call Flush once the guests have stopped.
func (m *Meter) Run(ctx context.Context) {
	rounds, rollUps := time.NewTicker(SampleInterval), time.NewTicker(rollUpInterval)
	defer rounds.Stop()
	defer rollUps.Stop()
	failing := false
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-rounds.C:
			err = m.round(ctx)
		case <-rollUps.C:
			err = m.rollUp(ctx)
		}
		if err != nil && !failing && ctx.Err() == nil {
			m.opts.Log.Error("usage is not being stored; the meter will catch up", "error", err)
		}
		failing = err != nil
	}
}

// Flush books everything up to now.
func (m *Meter) Flush(ctx context.Context) error {
	return errors.Join(m.bookEvents(ctx), m.sampleAll(ctx, true))
}

// refresh makes the books current for a reader: of one sandbox or, if id is empty, of all.
func (m *Meter) refresh(ctx context.Context, id string) {
	if id == "" {
		m.warnIfStale(ctx, m.round(ctx))
	} else {
		m.warnIfStale(ctx, errors.Join(m.bookEvents(ctx), m.sampleOne(ctx, id)))
	}
}

// warnIfStale only logs: on a full disk, a reader is better served by old figures than by none.
func (m *Meter) warnIfStale(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		m.opts.Log.Warn("reporting usage that may be out of date", "error", err)
	}
}

func (m *Meter) round(ctx context.Context) error {
	if err := m.bookEvents(ctx); err != nil {
		return err
	}
	return m.sampleAll(ctx, false)
}

func (m *Meter) rollUp(ctx context.Context) error {
	errs := []error{m.forgetEndedGuests(ctx)}
	for i, tier := range tiers {
		errs = append(errs, m.opts.Store.RollUp(ctx, i, tier.step, m.now().Add(-tier.age).Truncate(tier.step)))
	}
	return errors.Join(errs...)
}

// StateTotals sums a team's sandboxes by state. It reads no guest.
func (m *Meter) StateTotals(ctx context.Context, team string) ([]store.StateTotal, error) {
	m.warnIfStale(ctx, m.bookEvents(ctx))
	return m.opts.Store.StateTotals(ctx, team)
}
