package store

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"
)

// Amounts are the quantities that the meter adds up.
type Amounts struct {
	CPUSeconds float64
	// SampledSeconds is the time that CPUSeconds and ResidentByteSeconds were measured over.
	SampledSeconds      float64
	ResidentByteSeconds float64

	RunningSeconds    float64
	PausedSeconds     float64
	HibernatedSeconds float64
	ExpiredSeconds    float64

	// AwakeByteSeconds and AsleepByteSeconds are storage, by whether the sandbox was running.
	AwakeByteSeconds  float64
	AsleepByteSeconds float64

	Creations   int64
	Wakes       int64
	WakeSeconds float64

	// SentBytes and ReceivedBytes are of the sandbox's outbound connections.
	SentBytes, ReceivedBytes int64
}

// Span is what a sandbox used from Start up to End, taken to be spread evenly.
type Span struct {
	SandboxID  string
	Team       string
	Start, End time.Time
	Amounts
}

// UsageFilter selects the usage of one sandbox, one team or, with neither, of all.
type UsageFilter struct {
	Team      string
	SandboxID string
	From, To  time.Time
	// Step merges those of a sandbox's spans that lie within one multiple of it since the epoch.
	Step time.Duration
}

// rollUpBatch keeps each transaction short, since wakes wait for the same writer.
const rollUpBatch = 25

const (
	spanColumns = `tier, sandbox_id, team, start_at, end_at, cpu_seconds, sampled_seconds, resident_byte_seconds,
		running_seconds, paused_seconds, hibernated_seconds, expired_seconds, awake_byte_seconds, asleep_byte_seconds,
		creations, wakes, wake_seconds, sent_bytes, received_bytes`
	spanSums = `sandbox_id, team, MIN(start_at), MAX(end_at), SUM(cpu_seconds), SUM(sampled_seconds), SUM(resident_byte_seconds),
		SUM(running_seconds), SUM(paused_seconds), SUM(hibernated_seconds), SUM(expired_seconds),
		SUM(awake_byte_seconds), SUM(asleep_byte_seconds), SUM(creations), SUM(wakes), SUM(wake_seconds),
		SUM(sent_bytes), SUM(received_bytes)`
	insertSpan = `INSERT INTO usage_spans (` + spanColumns + `) VALUES (0, $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)`
	// groupSpans merges the spans within one step $3 of the range $1 to $2. Any that crosses an
	// edge stays as it is, so that it can still be divided by time.
	groupSpans = ` GROUP BY sandbox_id, team, ` + sizeOfSpan + `,
		CASE WHEN start_at >= $1 AND end_at <= $2 AND start_at / $3 = (end_at - 1) / $3 THEN start_at / $3 ELSE -start_at END,
		CASE WHEN start_at >= $1 AND end_at <= $2 AND start_at / $3 = (end_at - 1) / $3 THEN 0 ELSE end_at END`
)

func spanValues(s Span) []any {
	return []any{
		s.SandboxID, s.Team, s.Start.UnixMicro(), s.End.UnixMicro(), s.CPUSeconds, s.SampledSeconds, s.ResidentByteSeconds,
		s.RunningSeconds, s.PausedSeconds, s.HibernatedSeconds, s.ExpiredSeconds, s.AwakeByteSeconds, s.AsleepByteSeconds,
		s.Creations, s.Wakes, s.WakeSeconds, s.SentBytes, s.ReceivedBytes,
	}
}

func scanSpan(row *sql.Rows) (s Span, err error) {
	var start, end int64
	err = row.Scan(&s.SandboxID, &s.Team, &start, &end, &s.CPUSeconds, &s.SampledSeconds, &s.ResidentByteSeconds,
		&s.RunningSeconds, &s.PausedSeconds, &s.HibernatedSeconds, &s.ExpiredSeconds, &s.AwakeByteSeconds, &s.AsleepByteSeconds,
		&s.Creations, &s.Wakes, &s.WakeSeconds, &s.SentBytes, &s.ReceivedBytes)
	s.Start, s.End = time.UnixMicro(start), time.UnixMicro(end)
	return s, err
}

// Usage returns the accounts and the spans that overlap the filter's range, as of one instant.
func (s *Store) Usage(ctx context.Context, filter UsageFilter) (accounts []Account, spans []Span, err error) {
	err = s.retrying(ctx, func() (err error) {
		accounts, spans, err = s.readUsage(ctx, filter)
		return err
	})
	return accounts, spans, err
}

func (s *Store) readUsage(ctx context.Context, filter UsageFilter) ([]Account, []Span, error) {
	tx, err := s.read.BeginTx(ctx, &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead})
	if err != nil {
		return nil, nil, fmt.Errorf("read usage: %w", err)
	}
	defer func() { _ = tx.Rollback() }()

	// Each case has a condition of its own so that it uses its index.
	column, value := "team <>", ""
	if filter.SandboxID != "" {
		column, value = "sandbox_id =", filter.SandboxID
	} else if filter.Team != "" {
		column, value = "team =", filter.Team
	}
	from, to := filter.From.UnixMicro(), filter.To.UnixMicro()
	accounts, err := queryIn(ctx, tx, scanAccount,
		selectAccounts+`WHERE created_at < $2 AND (state <> 'deleted' OR state_since > $1) AND `+column+` $3`, from, to, value)
	if err != nil {
		return nil, nil, fmt.Errorf("read accounts: %w", err)
	}
	if err := addEarlierSizes(ctx, tx, accounts, column, value); err != nil {
		return nil, nil, fmt.Errorf("read earlier sizes: %w", err)
	}
	spans, err := queryIn(ctx, tx, scanSpan,
		`SELECT `+spanSums+` FROM usage_spans WHERE end_at > $1 AND start_at < $2 AND `+column+` $4`+groupSpans,
		from, to, filter.Step.Microseconds(), value)
	if err != nil {
		return nil, nil, fmt.Errorf("read spans: %w", err)
	}
	return accounts, spans, nil
}

// LastSampled returns when a sandbox's guest was last read, or the epoch.
func (s *Store) LastSampled(ctx context.Context, sandboxID string) (time.Time, error) {
	at, err := s.queryNumber(ctx, `SELECT COALESCE(MAX(end_at), 0) FROM usage_spans WHERE sandbox_id = $1 AND sampled_seconds > 0`, sandboxID)
	if err != nil {
		return time.Time{}, fmt.Errorf("read last sample: %w", err)
	}
	return time.UnixMicro(at), nil
}

// RollUp moves the spans of one tier that ended by cutoff to the next, merging those in each step.
func (s *Store) RollUp(ctx context.Context, tier int, step time.Duration, cutoff time.Time) error {
	ids, err := queryAll(ctx, s, scanValue[string], `SELECT DISTINCT sandbox_id FROM usage_spans WHERE tier = $1 AND end_at <= $2`,
		tier, cutoff.UnixMicro())
	if err != nil {
		return fmt.Errorf("find old spans: %w", err)
	}
	for batch := range slices.Chunk(ids, rollUpBatch) {
		// "tier + 0" keeps SQLite on the sandbox's index.
		if err := s.tx(ctx, func(tx *sql.Tx) error {
			if err := s.exclude(ctx, tx, "spans"); err != nil {
				return err
			}
			if err := execEach(ctx, tx, `INSERT INTO usage_spans (`+spanColumns+`) SELECT $5 + 1, `+spanSums+`
				FROM usage_spans WHERE sandbox_id = $4 AND end_at <= $2 AND tier + 0 = $5`+groupSpans, batch, func(id string) []any {
				return []any{0, cutoff.UnixMicro(), step.Microseconds(), id, tier}
			}); err != nil {
				return err
			}
			return execEach(ctx, tx, `DELETE FROM usage_spans WHERE sandbox_id = $1 AND end_at <= $2 AND tier + 0 = $3`, batch,
				func(id string) []any { return []any{id, cutoff.UnixMicro(), tier} })
		}); err != nil {
			return fmt.Errorf("roll up: %w", err)
		}
	}
	return nil
}

// execEach runs one statement for each item.
func execEach[T any](ctx context.Context, tx *sql.Tx, query string, items []T, values func(T) []any) error {
	if len(items) == 0 {
		return nil
	}
	statement, err := tx.PrepareContext(ctx, query)
	if err != nil {
		return err
	}
	defer func() { _ = statement.Close() }()
	for _, item := range items {
		if _, err := statement.ExecContext(ctx, values(item)...); err != nil {
			return err
		}
	}
	return nil
}
