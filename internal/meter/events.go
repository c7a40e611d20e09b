package meter

import (
	"context"
	"fmt"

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
		if account != nil {
			books.apply(account, event)
		}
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
		if event.To == sandbox.Running && event.From != event.To {
			m.stirred[event.SandboxID] = true
		}
	}
	return nil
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
