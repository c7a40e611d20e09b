package meter

import (
	"context"
	"fmt"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const eventBatch = 500

// bookEvents books the time, creations and wakes of every event that is not booked yet.
func (m *Meter) bookEvents(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for {
		events, err := m.opts.Store.Events(ctx, sandbox.EventFilter{AfterSeq: m.eventSeq, Limit: eventBatch})
		if err != nil || len(events) == 0 {
			return err
		}
		if err := m.bookBatch(ctx, events); err != nil {
			return fmt.Errorf("book events: %w", err)
		}
	}
}

func (m *Meter) bookBatch(ctx context.Context, events []sandbox.Event) error {
	books := m.newLedger()
	for _, event := range events {
		account, err := books.account(ctx, event.SandboxID)
		if err != nil {
			return err
		}
		if account == nil {
			continue
		}
		if event.Type == sandbox.EventMemoryLost && account.State.Live() {
			if event.Time, err = m.timeOfDeath(ctx, *account, event.Time); err != nil {
				return err
			}
		}
		books.apply(account, event)
	}
	for _, account := range books.accounts {
		if err := books.measure(ctx, account, account.StoredSince); err != nil {
			return err
		}
	}
	books.booking.EventSeq = events[len(events)-1].Seq
	if err := books.commit(ctx); err != nil {
		return err
	}
	m.eventSeq = books.booking.EventSeq
	for _, event := range events {
		m.metrics.observe(event)
		if event.From != event.To && m.resting[event.SandboxID] {
			delete(m.resting, event.SandboxID)
			if event.To == sandbox.Running {
				m.restEnded[event.SandboxID] = event.Time
			}
		}
	}
	return nil
}

// timeOfDeath is one sample after a crashed guest was last seen. After a loss of power the crash is
// found only at the next start, and the outage must not count as time awake.
func (m *Meter) timeOfDeath(ctx context.Context, account store.Account, found time.Time) (time.Time, error) {
	seen, err := m.opts.Store.LastSampled(ctx, account.SandboxID)
	interval := SampleInterval
	if account.State == sandbox.Paused {
		interval = restInterval
	}
	return earlier(later(seen, account.StateSince).Add(interval), found), err
}

func (l *ledger) apply(account *store.Account, event sandbox.Event) {
	// A sandbox that came from an archive has no creation here, and starts with any event.
	if event.To != "" && (event.From != event.To || account.State == "") {
		l.enter(account, event.To, event.Time)
	}
	if event.Error != "" {
		return
	}
	if event.Type == sandbox.EventCreate {
		l.add(spanOf(*account, event.Time, event.Time.Add(instant), store.Amounts{Creations: 1}))
	} else if isWake(event) {
		l.add(spanOf(*account, event.Time, event.Time.Add(instant), store.Amounts{Wakes: 1, WakeSeconds: event.Duration.Seconds()}))
	}
}

func isWake(event sandbox.Event) bool {
	return event.Type == sandbox.EventWake && event.From != event.To
}
