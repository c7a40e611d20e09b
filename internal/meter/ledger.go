package meter

import (
	"context"
	"errors"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// ledger gathers one booking. Until commit succeeds nothing has changed, so a failed round is
// simply repeated.
type ledger struct {
	meter    *Meter
	booking  store.Booking
	accounts map[string]*store.Account
	// loaded holds the accounts as the store had them.
	loaded  map[string]store.Account
	changed map[string]bool
}

func (m *Meter) newLedger() *ledger {
	return &ledger{meter: m, accounts: map[string]*store.Account{}, loaded: map[string]store.Account{}, changed: map[string]bool{}}
}

// account returns nil for a sandbox that has no record, such as one whose creation failed.
func (l *ledger) account(ctx context.Context, id string) (*store.Account, error) {
	if account, ok := l.accounts[id]; ok {
		return account, nil
	}
	account, found, err := l.meter.opts.Store.Account(ctx, id)
	if !found {
		return nil, err
	}
	l.accounts[id], l.loaded[id] = &account, account
	return &account, nil
}

func (l *ledger) add(spans ...store.Span) { l.booking.Spans = append(l.booking.Spans, spans...) }

// enter closes the account's open time at the given instant, and opens time in state.
func (l *ledger) enter(account *store.Account, state sandbox.State, at time.Time) {
	l.add(openSpans(*account, at)...)
	account.State = state
	account.StateSince, account.StoredSince = later(account.StateSince, at), later(account.StoredSince, at)
	l.changed[account.SandboxID] = true
}

// measure notes the sandbox's present size, as holding from the given instant.
func (l *ledger) measure(ctx context.Context, account *store.Account, since time.Time) error {
	sb, found, err := l.meter.opts.Store.Sandbox(ctx, "", account.SandboxID)
	if !found {
		return err
	}
	if bytes, known := size(l.meter.opts.DiskBytes, sb.Saved); known && bytes != account.StoredBytes {
		l.add(storageSpans(*account, since)...)
		account.StoredBytes, account.StoredSince = bytes, later(account.StoredSince, since)
		l.changed[account.SandboxID] = true
	}
	return nil
}

func (l *ledger) commit(ctx context.Context) error {
	for id := range l.changed {
		l.booking.Accounts = append(l.booking.Accounts, store.AccountChange{Was: l.loaded[id], Next: *l.accounts[id]})
	}
	if len(l.booking.Spans)+len(l.booking.Accounts)+len(l.booking.Cursors) == 0 && l.booking.EventSeq == 0 {
		return nil
	}
	// A commit that its caller abandoned might have succeeded, and would then be booked again.
	return l.meter.opts.Store.Book(context.WithoutCancel(ctx), l.booking)
}

// untilBooked repeats a booking for as long as other workers' come between its reads and its write.
func untilBooked(book func() error) error {
	for {
		if err := book(); !errors.Is(err, store.ErrChanged) {
			return err
		}
	}
}
