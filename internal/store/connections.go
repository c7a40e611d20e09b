package store

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"time"

	"torpor/internal/sandbox"
)

const selectConnections = `SELECT seq, at, protocol, name, address, port, refused, attempts, sent, received, secrets FROM connections `

func scanConnection(row *sql.Rows) (c sandbox.Connection, err error) {
	var at int64
	var secrets string
	err = row.Scan(&c.Seq, &at, &c.Protocol, &c.Name, &c.Address, &c.Port, &c.Refused, &c.Count, &c.Sent, &c.Received, &secrets)
	c.Time, c.Secrets = time.UnixMicro(at), strings.Fields(secrets)
	return c, err
}

// AddConnections adds parts to the records of sandboxes, keeps the last kept lines of each, and books the bytes as usage.
// The parts of one sandbox must come together.
func (s *Store) AddConnections(ctx context.Context, parts []sandbox.Connection, kept int64) error {
	return s.tx(ctx, func(tx *sql.Tx) error {
		if err := s.share(ctx, tx, "spans"); err != nil {
			return err
		}
		for rest := parts; len(rest) > 0; {
			end := 1
			for end < len(rest) && rest[end].SandboxID == rest[0].SandboxID {
				end++
			}
			if err := s.addConnectionsOfOne(ctx, tx, rest[:end], kept); err != nil {
				return err
			}
			rest = rest[end:]
		}
		return nil
	})
}

func (s *Store) addConnectionsOfOne(ctx context.Context, tx *sql.Tx, parts []sandbox.Connection, kept int64) error {
	id, now := parts[0].SandboxID, time.Now()
	// The worker that a sandbox has left may still be storing its last connections.
	if err := s.exclude(ctx, tx, "connections/"+id); err != nil {
		return err
	}
	var last int64
	if err := tx.QueryRowContext(ctx, `SELECT COALESCE(MAX(seq), 0) FROM connections WHERE sandbox_id = $1`, id).Scan(&last); err != nil {
		return err
	}
	span := Span{SandboxID: id, Team: parts[0].Team, Start: now.Add(-time.Microsecond), End: now}
	for _, part := range parts {
		span.SentBytes, span.ReceivedBytes = span.SentBytes+part.Sent, span.ReceivedBytes+part.Received
		attempt := []any{id, part.Time.UnixMicro(), part.Protocol, part.Name, part.Address, part.Port, part.Refused}
		earlier, err := queryIn(ctx, tx, scanConnection, selectConnections+
			`WHERE sandbox_id = $1 AND at = $2 AND protocol = $3 AND name = $4 AND address = $5 AND port = $6 AND refused = $7`, attempt...)
		if err != nil {
			return err
		}
		if len(earlier) > 0 {
			part.Seq = earlier[0].Seq
			part.Add(earlier[0])
		} else {
			last++
			part.Seq = last
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO connections (sandbox_id, at, protocol, name, address, port, refused, seq, attempts, sent, received, secrets)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
			ON CONFLICT (sandbox_id, seq) DO UPDATE SET attempts = $9, sent = $10, received = $11, secrets = $12`,
			append(attempt, part.Seq, part.Count, part.Sent, part.Received, strings.Join(part.Secrets, " "))...)
		if err != nil {
			return err
		}
	}
	_, err := tx.ExecContext(ctx, `DELETE FROM connections WHERE sandbox_id = $1 AND seq <= $2`, id, last-kept)
	if err == nil && span.SentBytes+span.ReceivedBytes > 0 {
		_, err = tx.ExecContext(ctx, insertSpan, spanValues(span)...)
	}
	return err
}

// Connections returns up to limit of a sandbox's lines, oldest first: those that follow after, or the newest if that is nil.
func (s *Store) Connections(ctx context.Context, sandboxID string, after *int64, limit int) ([]sandbox.Connection, error) {
	if after != nil {
		return queryAll(ctx, s, scanConnection, selectConnections+`WHERE sandbox_id = $1 AND seq > $2 ORDER BY seq LIMIT $3`, sandboxID, *after, limit)
	}
	lines, err := queryAll(ctx, s, scanConnection, selectConnections+`WHERE sandbox_id = $1 ORDER BY seq DESC LIMIT $2`, sandboxID, limit)
	slices.Reverse(lines)
	return lines, err
}

// DeleteConnections removes the lines from before a time.
func (s *Store) DeleteConnections(ctx context.Context, before time.Time) error {
	return s.deleteInPages(ctx, `DELETE FROM connections WHERE (sandbox_id, seq) IN
		(SELECT sandbox_id, seq FROM connections WHERE at < $1 LIMIT $2)`, before.UnixMicro(), MaxPage)
}
