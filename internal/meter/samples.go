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
	// A paused guest that uses less than quietCPU is written only every quietInterval.
	quietCPU      = 5 * time.Millisecond
	quietInterval = time.Minute
	// measureInterval is how often a running sandbox's disk is sized.
	measureInterval = 15 * time.Second
	// cursorRetention outlasts any sample of an ended guest that may still be on its way.
	cursorRetention = time.Hour
)

type reading struct {
	Sample
	at    time.Time
	final bool
}

// guest is what the meter has read of one instance.
type guest struct {
	// seen is ahead of booked only while the guest is paused and quiet.
	booked, seen store.Cursor
	memoryBytes  int64
	measuredAt   time.Time
}

// Final takes the last sample of a guest that is ending. It only queues it, so that a transition
// never waits for the meter.
func (m *Meter) Final(sample Sample) {
	m.finalsMu.Lock()
	defer m.finalsMu.Unlock()
	m.finals = append(m.finals, reading{Sample: sample, at: m.now(), final: true})
}

func (m *Meter) bookSamples(ctx context.Context, maxAge time.Duration, focus string) error {
	m.mu.Lock()
	// A clock that was set back must not stop the sampling.
	due := m.now().Sub(m.sampledAt).Abs() >= maxAge
	stirred := maps.Clone(m.stirred)
	m.mu.Unlock()

	var readings []reading
	if due || len(stirred) > 0 || focus != "" {
		samples, now := m.opts.Samples(), m.now()
		for _, sample := range samples {
			if due || stirred[sample.ID] || sample.ID == focus {
				readings = append(readings, reading{Sample: sample, at: now})
			}
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.finalsMu.Lock()
	finals := m.finals
	m.finalsMu.Unlock()
	books, guests := m.newLedger(), map[string]guest{}
	for _, r := range append(readings, finals...) {
		g, known := guests[r.Instance]
		if !known {
			g = m.guests[r.Instance]
		}
		if r.ID == focus && !r.final && !stirred[r.ID] && r.at.Sub(g.booked.SampledAt) < freshEnough {
			continue
		}
		if err := books.read(ctx, &g, r, r.final || r.ID == focus || maxAge == 0); err != nil {
			return fmt.Errorf("book samples: %w", err)
		}
		if g.seen.Instance != "" {
			guests[r.Instance] = g
		}
	}
	if err := books.commit(ctx); err != nil {
		return fmt.Errorf("book samples: %w", err)
	}

	maps.Copy(m.guests, guests)
	maps.DeleteFunc(m.stirred, func(id string, _ bool) bool { return stirred[id] })
	m.finalsMu.Lock()
	m.finals = m.finals[len(finals):]
	m.finalsMu.Unlock()
	if due {
		m.sampledAt = m.now()
	}
	for _, span := range books.booking.Spans {
		m.metrics.cpu.WithLabelValues(span.Team).Add(span.CPUSeconds)
	}
	return nil
}

// read books what a guest has used since it was last seen. Only an urgent reading is written
// however little it holds.
func (l *ledger) read(ctx context.Context, g *guest, r reading, urgent bool) error {
	account, err := l.account(ctx, r.ID)
	if account == nil || account.State == "" && !r.final {
		return err // The counter is cumulative, so the next reading makes up for this one.
	}
	if g.seen.Instance == "" {
		start := later(account.CreatedAt, r.at.Add(-SampleInterval))
		if account.State == sandbox.Running {
			start = later(start, account.StateSince)
		}
		g.seen = store.Cursor{Instance: r.Instance, SampledAt: earlier(start, r.at.Add(-instant))}
		g.booked, urgent = g.seen, true
	}
	// A reading that was overtaken by a newer one adds nothing.
	next := store.Cursor{Instance: r.Instance, CPU: max(r.CPU, g.seen.CPU), SampledAt: later(r.at, g.seen.SampledAt.Add(instant))}
	quiet := account.State == sandbox.Paused && next.CPU-g.booked.CPU < quietCPU
	if quiet && !urgent && next.SampledAt.Sub(g.booked.SampledAt) < quietInterval {
		g.seen, g.memoryBytes = next, r.MemoryBytes
		return nil
	}
	// The quiet stretch is booked apart, or new work would be spread back over it.
	if !quiet && g.seen.SampledAt.After(g.booked.SampledAt) {
		l.advance(account, g, g.seen, g.memoryBytes)
	}
	if r.MemoryBytes > 0 { // A guest that crashed has none left to read.
		g.memoryBytes = r.MemoryBytes
	}
	l.advance(account, g, next, g.memoryBytes)
	if account.State != sandbox.Running || !urgent && r.at.Sub(g.measuredAt) < measureInterval {
		return nil
	}
	g.measuredAt = r.at
	return l.measure(ctx, account, r.at)
}

func (l *ledger) advance(account *store.Account, g *guest, to store.Cursor, memoryBytes int64) {
	seconds := to.SampledAt.Sub(g.booked.SampledAt).Seconds()
	l.add(spanOf(*account, g.booked.SampledAt, to.SampledAt, store.Amounts{
		CPUSeconds: (to.CPU - g.booked.CPU).Seconds(), SampledSeconds: seconds, ResidentByteSeconds: seconds * float64(memoryBytes),
	}))
	l.booking.Cursors = append(l.booking.Cursors, to)
	g.booked, g.seen = to, to
}

func (m *Meter) forgetEndedGuests(ctx context.Context) error {
	// After this, every live guest has been seen just now.
	if err := m.round(ctx, freshEnough, ""); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var ended []string
	for instance, g := range m.guests {
		if m.now().Sub(g.seen.SampledAt) > cursorRetention {
			ended = append(ended, instance)
		}
	}
	if len(ended) == 0 {
		return nil
	}
	if err := m.opts.Store.DeleteCursors(ctx, ended); err != nil {
		return fmt.Errorf("forget guests: %w", err)
	}
	for _, instance := range ended {
		delete(m.guests, instance)
	}
	return nil
}
