package store

import (
	"context"
	"database/sql"
	"time"
)

// Thread is a named series of commands in one sandbox. It is deleted with the sandbox.
type Thread struct {
	ID, SandboxID, Name string
	// User is empty for the sandbox's own.
	User string
	// Cwd is where its last command left it.
	Cwd       string
	CreatedAt time.Time

	// LastSeq and LastUsedAt come from the thread's entries.
	LastSeq    int64
	LastUsedAt time.Time
}

// ThreadEntry is one command in a thread's history.
type ThreadEntry struct {
	// Seq counts from 1.
	Seq                int64
	CommandID, Command string
	KeyID              string
	// EndedAt is zero until the command ends.
	StartedAt, EndedAt time.Time
	// ExitCode is nil if the end was not seen.
	ExitCode  *int
	Output    string
	Truncated bool
}

// Threads returns a sandbox's threads by name, or only the one that has the name if it is given.
func (s *Store) Threads(ctx context.Context, sandboxID, name string) ([]Thread, error) {
	var c conditions
	c.add("t.sandbox_id = ?", sandboxID)
	c.addIfSet("t.name", name)
	return queryAll(ctx, s, func(rows *sql.Rows) (t Thread, err error) {
		var created, used int64
		err = rows.Scan(&t.ID, &t.SandboxID, &t.Name, &t.User, &t.Cwd, &created, &t.LastSeq, &used)
		t.CreatedAt, t.LastUsedAt = time.UnixMicro(created).UTC(), time.UnixMicro(used).UTC()
		return t, err
	}, `SELECT t.id, t.sandbox_id, t.name, t.user_name, t.cwd, t.created_at, e.seq, e.started_at
		FROM threads t JOIN thread_entries e
		ON e.thread_id = t.id AND e.seq = (SELECT MAX(seq) FROM thread_entries WHERE thread_id = t.id)`+c.where()+` ORDER BY t.name`, c.args...)
}

// ThreadEntries returns the newest entries before seq, oldest first.
func (s *Store) ThreadEntries(ctx context.Context, threadID string, before int64, limit int) ([]ThreadEntry, error) {
	return queryAll(ctx, s, func(rows *sql.Rows) (e ThreadEntry, err error) {
		var started int64
		var ended sql.NullInt64
		err = rows.Scan(&e.Seq, &e.CommandID, &e.Command, &e.KeyID, &started, &ended, &e.ExitCode, &e.Output, &e.Truncated)
		e.StartedAt = time.UnixMicro(started).UTC()
		if ended.Valid {
			e.EndedAt = time.UnixMicro(ended.Int64).UTC()
		}
		return e, err
	}, `SELECT * FROM (
		SELECT seq, command_id, command, key_id, started_at, ended_at, exit_code, output, truncated
		FROM thread_entries WHERE thread_id = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3) newest ORDER BY seq`, threadID, before, limit)
}

// BeginThreadEntry stores an entry whose command is about to start, and its thread if that is new.
func (s *Store) BeginThreadEntry(ctx context.Context, t Thread, e ThreadEntry) error {
	return s.tx(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO threads (id, sandbox_id, name, user_name, cwd, created_at)
			VALUES ($1, $2, $3, $4, '', $5) ON CONFLICT (id) DO NOTHING`, t.ID, t.SandboxID, t.Name, t.User, t.CreatedAt.UnixMicro())
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO thread_entries (thread_id, seq, command_id, command, key_id, started_at, output, truncated)
			VALUES ($1, $2, $3, $4, $5, $6, '', FALSE)`, t.ID, e.Seq, e.CommandID, e.Command, e.KeyID, e.StartedAt.UnixMicro())
		return err
	})
}

// DropThreadEntry removes the entry of a command that never started, and the thread if it had no other.
func (s *Store) DropThreadEntry(ctx context.Context, threadID string, seq int64) error {
	if seq == 1 {
		return s.DeleteThread(ctx, threadID)
	}
	return s.exec(ctx, `DELETE FROM thread_entries WHERE thread_id = $1 AND seq = $2`, threadID, seq)
}

// EndThreadEntry stores how a command ended and where it left its thread, and drops the output of
// all but the newest keepOutputs entries.
func (s *Store) EndThreadEntry(ctx context.Context, t Thread, e ThreadEntry, keepOutputs int64) error {
	return s.tx(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `UPDATE thread_entries SET ended_at = $3, exit_code = $4, output = $5, truncated = $6
			WHERE thread_id = $1 AND seq = $2`, t.ID, e.Seq, e.EndedAt.UnixMicro(), e.ExitCode, e.Output, e.Truncated)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `UPDATE thread_entries SET output = '', truncated = TRUE
			WHERE thread_id = $1 AND seq = $2 AND output <> ''`, t.ID, e.Seq-keepOutputs)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `UPDATE threads SET cwd = $2 WHERE id = $1`, t.ID, t.Cwd)
		return err
	})
}

// DeleteThread removes a thread and its history.
func (s *Store) DeleteThread(ctx context.Context, id string) error {
	return s.exec(ctx, `DELETE FROM threads WHERE id = $1`, id)
}
