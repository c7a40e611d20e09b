package meter

import (
	"context"
	"fmt"
	"maps"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	// restInterval is how often a guest is read while it stays paused.
	restInterval = time.Minute
	// measureInterval is how often a running sandbox's disk is sized.
	measureInterval = 15 * time.Second
	// cursorRetention outlasts any sample of an ended guest that may still be on its way.
	cursorRetention = time.Hour
)

type reading struct {
	sandbox.Sample
	at time.Time
	// urgent has the disk sized too.
	urgent bool
	final  bool
}

// guest is what the meter has booked of one instance.
type guest struct {
	store.Cursor
	memoryBytes int64
	measuredAt  time.Time
}

// isStale also holds after the clock was set back, which must not stop the sampling.
func (m *Meter) isStale(at time.Time, age time.Duration) bool { return m.now().Sub(at).Abs() >= age }

// sampleAll reads the guests that run, unless that has just been done, and the paused ones when
// they are due.
func (m *Meter) sampleAll(ctx context.Context, force bool) error {
	m.sampling.Lock()
	defer m.sampling.Unlock()
	if !force && !m.isStale(m.sampledAt, freshEnough) {
		return m.bookReadings(ctx, nil)
	}
	m.mu.Lock()
	resting := maps.Clone(m.resting)
	m.mu.Unlock()
	// Paused guests are due together, so that they share one write.
	everyone := force || m.isStale(m.restersReadAt, restInterval)
	samples, now := m.opts.Samples(func(id string) bool { return everyone || !resting[id] }), m.now()
	readings := make([]reading, len(samples))
	for i, sample := range samples {
		readings[i] = reading{Sample: sample, at: now, urgent: force}
	}
	if err := m.bookReadings(ctx, readings); err != nil {
		return err
	}
	m.sampledAt = now
	if everyone {
		m.restersReadAt = now
	}
	return nil
}

// sampleOne reads the guest of a sandbox whose figures are wanted, unless that has just been done.
func (m *Meter) sampleOne(ctx context.Context, id string) error {
	m.sampling.Lock()
	defer m.sampling.Unlock()
	var readings []reading
	for _, sample := range m.opts.Samples(func(other string) bool { return other == id }) {
		if m.isStale(m.guests[sample.Instance].SampledAt, freshEnough) {
			readings = append(readings, reading{Sample: sample, at: m.now(), urgent: true})
		}
	}
	return m.bookReadings(ctx, readings)
}

// bookReadings books the readings and any final ones. The caller holds m.sampling.
func (m *Meter) bookReadings(ctx context.Context, readings []reading) error {
	return untilBooked(func() error { return m.tryReadings(ctx, readings) })
}

func (m *Meter) tryReadings(ctx context.Context, readings []reading) error {
	finals := m.opts.Finals.peek()
	m.mu.Lock()
	defer m.mu.Unlock()
	books, guests := m.newLedger(), map[string]guest{}
	readings = append(readings, finals...)
	for _, r := range readings {
		g, known := guests[r.Instance]
		if !known {
			g = m.guests[r.Instance]
		}
		if err := books.read(ctx, &g, r); err != nil {
			return fmt.Errorf("book samples: %w", err)
		}
		if g.Instance != "" {
			guests[r.Instance] = g
		}
	}
	if err := books.commit(ctx); err != nil {
		return fmt.Errorf("book samples: %w", err)
	}

	maps.Copy(m.guests, guests)
	m.opts.Finals.drop(len(finals))
	for _, r := range readings {
		delete(m.restEnded, r.ID)
		if account := books.accounts[r.ID]; account != nil && account.State == sandbox.Paused && !r.at.Before(account.StateSince) {
			m.resting[r.ID] = true
		}
	}
	for _, span := range books.booking.Spans {
		m.metrics.cpu.WithLabelValues(span.Team).Add(span.CPUSeconds)
	}
	return nil
}

// read books what a guest has used since it was last read.
func (l *ledger) read(ctx context.Context, g *guest, r reading) error {
	account, err := l.account(ctx, r.ID)
	if account == nil || account.State == "" && !r.final {
		return err // The counter is cumulative, so the next reading makes up for this one.
	}
	if g.Instance == "" {
		g.Cursor = store.Cursor{Instance: r.Instance, SampledAt: earlier(later(r.Since.Truncate(instant), account.CreatedAt), r.at.Add(-instant))}
	}
	// A pause is booked as its own span, or the CPU time used after it would be spread over it.
	if woke := l.meter.restEnded[r.ID]; woke.After(g.SampledAt) && woke.Before(r.at) {
		l.advance(account, g, g.CPU, woke)
	}
	if r.MemoryBytes > 0 { // A guest that crashed has none left to read.
		g.memoryBytes = r.MemoryBytes
	}
	// A reading that was overtaken by a newer one adds nothing.
	l.advance(account, g, max(r.CPU, g.CPU), later(r.at, g.SampledAt.Add(instant)))
	if account.State != sandbox.Running || !r.urgent && !l.meter.isStale(g.measuredAt, measureInterval) {
		return nil
	}
	g.measuredAt = r.at
	return l.measure(ctx, account, r.at)
}

func (l *ledger) advance(account *store.Account, g *guest, cpu time.Duration, to time.Time) {
	seconds := to.Sub(g.SampledAt).Seconds()
	l.add(spanOf(*account, g.SampledAt, to, store.Amounts{
		CPUSeconds: (cpu - g.CPU).Seconds(), SampledSeconds: seconds, ResidentByteSeconds: seconds * float64(g.memoryBytes),
	}))
	g.CPU, g.SampledAt = cpu, to
	l.booking.Cursors = append(l.booking.Cursors, g.Cursor)
}

func (m *Meter) forgetEndedGuests(ctx context.Context) error {
	// After this, every live guest has been read within restInterval.
	if err := m.round(ctx); err != nil {
		return err
	}
	m.sampling.Lock()
	defer m.sampling.Unlock()
	before := m.sampledAt.Add(-cursorRetention)
	kept := maps.Clone(m.guests)
	maps.DeleteFunc(kept, func(_ string, g guest) bool { return g.SampledAt.Before(before) })
	if len(kept) == len(m.guests) {
		return nil
	}
	if err := m.opts.Store.DeleteCursors(ctx, before); err != nil {
		return fmt.Errorf("forget guests: %w", err)
	}
	m.guests = kept // Only now, so that the next roll-up tries again after an error.
	return nil
}
