package meter

import (
	"context"
	"fmt"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const eventBatch = 500

// bookEvents books the time, creations and wakes of every event that is not booked yet. In a
// cluster that falls to whichever worker comes first.
func (m *Meter) bookEvents(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	var booked int64
	err := untilBooked(func() (err error) {
		for booked, err = m.opts.Store.BookedEventSeq(ctx); err == nil; {
			var events []sandbox.Event
			events, err = m.opts.Store.Events(ctx, sandbox.EventFilter{AfterSeq: booked, Limit: eventBatch})
			if len(events) == 0 {
				break
			}
			err = m.bookBatch(ctx, booked, events)
			booked = events[len(events)-1].Seq
		}
		return err
	})
	if err == nil && m.opts.Store.Shared() {
		err = untilBooked(func() error { return m.followOwn(ctx, booked) })
	}
	if err != nil {
		return fmt.Errorf("book events: %w", err)
	}
	return nil
}

// followOwn does for a worker's own events what no other worker can: it sizes their disks, and
// counts them in this worker's metrics.
func (m *Meter) followOwn(ctx context.Context, booked int64) error {
	for {
		events, err := m.opts.Store.OwnEvents(ctx, m.noticedSeq, booked)
		if len(events) == 0 {
			return err
		}
		books := m.newLedger()
		for _, event := range events {
			if _, err := books.account(ctx, event.SandboxID); err != nil {
				return err
			}
		}
		if err := books.measureAndCommit(ctx); err != nil {
			return err
		}
		m.notice(events)
	}
}

func (m *Meter) bookBatch(ctx context.Context, after int64, events []sandbox.Event) error {
	books := m.newLedger()
	for _, event := range events {
		account, err := books.account(ctx, event.SandboxID)
		if err != nil {
			return err
		}
		// A volume's event is stored outside its sandbox's turn, so the state that it names may be old.
		if account == nil || event.Type == sandbox.EventVolume {
			continue
		}
		if event.Type == sandbox.EventMemoryLost && account.State.Live() {
			if event.Time, err = m.timeOfDeath(ctx, *account, event.Time); err != nil {
				return err
			}
		}
		books.apply(account, event)
	}
	books.booking.AfterSeq, books.booking.EventSeq = after, events[len(events)-1].Seq
	if m.opts.Store.Shared() {
		return books.commit(ctx)
	}
	err := books.measureAndCommit(ctx)
	if err == nil {
		m.notice(events)
	}
	return err
}

func (l *ledger) measureAndCommit(ctx context.Context) error {
	for _, account := range l.accounts {
		if err := l.measure(ctx, account, account.StoredSince); err != nil {
			return err
		}
	}
	return l.commit(ctx)
}

// notice updates the metrics and the set of resting guests from this host's booked events.
func (m *Meter) notice(events []sandbox.Event) {
	m.noticedSeq = events[len(events)-1].Seq
	for _, event := range events {
		m.metrics.observe(event)
		if event.From != event.To && m.resting[event.SandboxID] {
			delete(m.resting, event.SandboxID)
			if event.To == sandbox.Running {
				m.restEnded[event.SandboxID] = event.Time
			}
		}
	}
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
