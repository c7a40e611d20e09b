package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"torpor/internal/sandbox"
)

// Account is what the meter knows of a sandbox. It outlives the sandbox.
type Account struct {
	SandboxID   string
	Team        string
	Name        string
	Labels      map[string]string
	CPUs        int
	MemoryBytes int64
	// Earlier is oldest first.
	Earlier   []EarlierSize
	CreatedAt time.Time

	// No span yet covers the time after StateSince and StoredSince, so a sleeper needs no writes.
	// State is empty until the sandbox's first event is booked.
	State       sandbox.State
	StateSince  time.Time
	StoredBytes int64
	StoredSince time.Time
}

// Cursor says how much of a guest instance's CPU counter has been booked.
type Cursor struct {
	Instance  string
	CPU       time.Duration
	SampledAt time.Time
}

// Booking is usage, and the cursors that it moves. It is stored whole or not at all.
type Booking struct {
	Spans    []Span
	Accounts []AccountChange
	Cursors  []Cursor
	// The booking holds the events after AfterSeq, up to EventSeq. Both are zero if it holds none.
	AfterSeq, EventSeq int64
}

// AccountChange is an account as it was read, and as it is to be.
type AccountChange struct{ Was, Next Account }

// StateTotal sums a team's sandboxes in one state.
type StateTotal struct {
	Team        string
	State       sandbox.State
	Sandboxes   int64
	CPUs        int64
	MemoryBytes int64
	StoredBytes int64
}

const selectAccounts = `SELECT sandbox_id, team, name, labels, cpus, memory_bytes, created_at,
	state, state_since, stored_bytes, stored_since FROM usage_accounts `

// noteAccount runs in the transaction that saves a sandbox, so that one which is deleted before
// the meter's next round is still accounted for.
func noteAccount(ctx context.Context, tx *sql.Tx, sb sandbox.Sandbox) error {
	labels, err := json.Marshal(sb.Labels)
	if err != nil {
		return fmt.Errorf("encode labels: %w", err)
	}
	if err := keepEarlierSize(ctx, tx, sb); err != nil {
		return fmt.Errorf("note size: %w", err)
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO usage_accounts (sandbox_id, team, name, labels, cpus, memory_bytes, created_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (sandbox_id) DO UPDATE SET name = excluded.name, labels = excluded.labels, cpus = excluded.cpus, memory_bytes = excluded.memory_bytes
		WHERE (usage_accounts.name, usage_accounts.labels, usage_accounts.cpus, usage_accounts.memory_bytes)
			<> (excluded.name, excluded.labels, excluded.cpus, excluded.memory_bytes)`,
		sb.ID, sb.Team, sb.Name, string(labels), sb.Resources.CPUs, sb.Resources.MemoryBytes, sb.CreatedAt.UnixMicro())
	if err != nil {
		return fmt.Errorf("note account: %w", err)
	}
	return nil
}

// Account finds a sandbox's account by its id.
func (s *Store) Account(ctx context.Context, sandboxID string) (account Account, found bool, err error) {
	accounts, err := queryAll(ctx, s, scanAccount, selectAccounts+`WHERE sandbox_id = $1`, sandboxID)
	if err != nil || len(accounts) == 0 {
		return Account{}, false, err
	}
	return accounts[0], true, nil
}

// AccountNamed finds the newest of a team's sandboxes, deleted or not, that had the name.
func (s *Store) AccountNamed(ctx context.Context, team, name string) (account Account, found bool, err error) {
	accounts, err := queryAll(ctx, s, scanAccount,
		selectAccounts+`WHERE team = $1 AND name = $2 AND name <> '' ORDER BY created_at DESC LIMIT 1`, team, name)
	if err != nil || len(accounts) == 0 {
		return Account{}, false, err
	}
	return accounts[0], true, nil
}

func scanAccount(row *sql.Rows) (Account, error) {
	var (
		account                          Account
		labels                           []byte
		created, stateSince, storedSince int64
	)
	if err := row.Scan(&account.SandboxID, &account.Team, &account.Name, &labels, &account.CPUs, &account.MemoryBytes,
		&created, &account.State, &stateSince, &account.StoredBytes, &storedSince); err != nil {
		return Account{}, fmt.Errorf("read account: %w", err)
	}
	account.CreatedAt, account.StateSince, account.StoredSince = time.UnixMicro(created), time.UnixMicro(stateSince), time.UnixMicro(storedSince)
	if err := json.Unmarshal(labels, &account.Labels); err != nil {
		return Account{}, fmt.Errorf("decode labels: %w", err)
	}
	return account, nil
}

// Book stores a booking in one transaction, which is why no crash can count anything twice. It
// gives ErrChanged if another worker has since booked its events, or changed one of its accounts.
func (s *Store) Book(ctx context.Context, booking Booking) error {
	return s.tx(ctx, func(tx *sql.Tx) error {
		if err := s.share(ctx, tx, "spans"); err != nil {
			return err
		}
		if booking.EventSeq > 0 {
			result, err := tx.ExecContext(ctx, `UPDATE usage_progress SET event_seq = $1 WHERE event_seq = $2`, booking.EventSeq, booking.AfterSeq)
			if err := wantRow(result, err, ErrChanged); err != nil {
				return fmt.Errorf("book progress: %w", err)
			}
		}
		if err := changeAccounts(ctx, tx, booking.Accounts); err != nil {
			return fmt.Errorf("book accounts: %w", err)
		}
		if err := execEach(ctx, tx, insertSpan, booking.Spans, spanValues); err != nil {
			return fmt.Errorf("book spans: %w", err)
		}
		if err := execEach(ctx, tx, `INSERT INTO usage_cursors (instance, cpu_nanos, sampled_at) VALUES ($1, $2, $3)
			ON CONFLICT (instance) DO UPDATE SET cpu_nanos = excluded.cpu_nanos, sampled_at = excluded.sampled_at`,
			booking.Cursors, func(c Cursor) []any { return []any{c.Instance, int64(c.CPU), c.SampledAt.UnixMicro()} }); err != nil {
			return fmt.Errorf("book cursors: %w", err)
		}
		return nil
	})
}

func changeAccounts(ctx context.Context, tx *sql.Tx, changes []AccountChange) error {
	// Rows that are always locked in one order cannot deadlock.
	slices.SortFunc(changes, func(a, b AccountChange) int { return strings.Compare(a.Was.SandboxID, b.Was.SandboxID) })
	columns := func(a Account) []any {
		return []any{a.State, a.StateSince.UnixMicro(), a.StoredBytes, a.StoredSince.UnixMicro()}
	}
	for _, change := range changes {
		result, err := tx.ExecContext(ctx, `UPDATE usage_accounts SET state = $1, state_since = $2, stored_bytes = $3, stored_since = $4
			WHERE state = $5 AND state_since = $6 AND stored_bytes = $7 AND stored_since = $8 AND sandbox_id = $9`,
			slices.Concat(columns(change.Next), columns(change.Was), []any{change.Was.SandboxID})...)
		if err := wantRow(result, err, ErrChanged); err != nil {
			return err
		}
	}
	return nil
}

// BookedEventSeq returns the last event that Book has stored.
func (s *Store) BookedEventSeq(ctx context.Context) (int64, error) {
	return s.queryNumber(ctx, `SELECT event_seq FROM usage_progress`)
}

// Cursors returns the cursors of all guest instances.
func (s *Store) Cursors(ctx context.Context) ([]Cursor, error) {
	return queryAll(ctx, s, func(row *sql.Rows) (cursor Cursor, err error) {
		var at int64
		err = row.Scan(&cursor.Instance, &cursor.CPU, &at)
		cursor.SampledAt = time.UnixMicro(at)
		return cursor, err
	}, `SELECT instance, cpu_nanos, sampled_at FROM usage_cursors`)
}

// DeleteCursors forgets the guest instances that were last read before a time, and so have ended.
func (s *Store) DeleteCursors(ctx context.Context, before time.Time) error {
	return s.exec(ctx, `DELETE FROM usage_cursors WHERE sampled_at < $1`, before.UnixMicro())
}

// StateTotals sums the sandboxes that exist, in one team or, if that is empty, in each.
func (s *Store) StateTotals(ctx context.Context, team string) ([]StateTotal, error) {
	return queryAll(ctx, s, func(row *sql.Rows) (t StateTotal, err error) {
		err = row.Scan(&t.Team, &t.State, &t.Sandboxes, &t.CPUs, &t.MemoryBytes, &t.StoredBytes)
		return t, err
	}, `SELECT team, state, COUNT(*), SUM(cpus), SUM(memory_bytes), SUM(stored_bytes) FROM usage_accounts
		WHERE ($1 = '' OR team = $1) AND state NOT IN ('', 'deleted') GROUP BY team, state`, team)
}

// BookedSize is a sandbox's size as its account has it.
type BookedSize struct {
	Bytes int64
	// Changed is the sandbox's record if the size may be out of date, and otherwise nil.
	Changed *sandbox.Sandbox
}

// BookedSizes returns the size of each of a team's sandboxes. It reports those of the store's worker
// as changed if they have a guest, have events that are not booked, or changed state after since.
func (s *Store) BookedSizes(ctx context.Context, team string, since time.Time) ([]BookedSize, error) {
	return queryAll(ctx, s, func(row *sql.Rows) (size BookedSize, err error) {
		var record []byte
		if err = row.Scan(&size.Bytes, &record); err == nil && record != nil {
			err = json.Unmarshal(record, &size.Changed)
		}
		return size, err
	}, `SELECT a.stored_bytes, CASE WHEN s.worker = $1 AND (s.placed OR a.state_since > $2
			OR s.id IN (SELECT sandbox_id FROM events WHERE seq > (SELECT event_seq FROM usage_progress)
				UNION ALL SELECT sandbox_id FROM new_events)) THEN s.record END
		FROM sandboxes s JOIN usage_accounts a ON a.sandbox_id = s.id WHERE s.team = $3`, s.worker, since.UnixMicro(), team)
}
