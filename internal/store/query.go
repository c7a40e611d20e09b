package store

import (
	"context"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"torpor/internal/sandbox"
)

// Page sizes.
const (
	DefaultPage = 100
	MaxPage     = 1000
)

// conditions builds a WHERE clause whose values all travel as arguments.
type conditions struct {
	clauses []string
	args    []any
}

// add appends a clause in which each ? stands for the next of args.
func (c *conditions) add(clause string, args ...any) {
	for _, arg := range args {
		c.args = append(c.args, arg)
		clause = strings.Replace(clause, "?", "$"+strconv.Itoa(len(c.args)), 1)
	}
	c.clauses = append(c.clauses, clause)
}

// addIfSet appends "column = value" unless value is empty.
func (c *conditions) addIfSet(column, value string) {
	if value != "" {
		c.add(column+" = ?", value)
	}
}

func (c *conditions) where() string {
	if len(c.clauses) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(c.clauses, " AND ")
}

// queryAll runs a query on the read pool and scans every row.
func queryAll[T any](ctx context.Context, s *Store, scan func(*sql.Rows) (T, error), query string, args ...any) (all []T, err error) {
	err = s.retrying(ctx, func() (err error) {
		all, err = queryIn(ctx, s.read, scan, query, args...)
		return err
	})
	return all, err
}

// queryRow runs a query on the read pool and scans its one row.
func (s *Store) queryRow(ctx context.Context, query string, args []any, into ...any) error {
	return s.retrying(ctx, func() error { return s.read.QueryRowContext(ctx, query, args...).Scan(into...) })
}

func (s *Store) queryNumber(ctx context.Context, query string, args ...any) (number int64, err error) {
	err = s.queryRow(ctx, query, args, &number)
	return number, err
}

// querier is a pool or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// queryIn is queryAll on a given pool or transaction.
func queryIn[T any](ctx context.Context, db querier, scan func(*sql.Rows) (T, error), query string, args ...any) ([]T, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	return scanAll(rows, scan)
}

// exec runs one statement that writes. It must be safe to repeat, and after an error it may have taken effect.
func (s *Store) exec(ctx context.Context, query string, args ...any) error {
	return s.retrying(ctx, func() error {
		_, err := s.write.ExecContext(ctx, query, args...)
		return err
	})
}

// execOnce is exec for a statement that must take effect once, and not at all if it fails. It returns how many rows changed.
func (s *Store) execOnce(ctx context.Context, query string, args ...any) (changed int64, err error) {
	err = s.tx(ctx, func(tx *sql.Tx) error {
		result, err := tx.ExecContext(ctx, query, args...)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

// deleteInPages repeats a statement that deletes up to MaxPage rows, since wakes wait for the same writer.
func (s *Store) deleteInPages(ctx context.Context, query string, args ...any) error {
	for {
		if deleted, err := s.execOnce(ctx, query, args...); err != nil || deleted < MaxPage {
			return err
		}
	}
}

func scanAll[T any](rows *sql.Rows, scan func(*sql.Rows) (T, error)) ([]T, error) {
	defer func() { _ = rows.Close() }()
	var all []T
	for rows.Next() {
		item, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, rows.Err()
}

func scanJSON[T any](rows *sql.Rows) (record T, err error) {
	var text []byte
	if err = rows.Scan(&text); err == nil {
		err = json.Unmarshal(text, &record)
	}
	return record, err
}

func scanValue[T any](rows *sql.Rows) (value T, err error) {
	err = rows.Scan(&value)
	return value, err
}

// page describes keyset paging over a time column and the id.
type page struct {
	table, column string
	ascending     bool
	limit         int
	cursor        string
}

func queryPage[T any](ctx context.Context, s *Store, p page, c conditions, position func(T) (time.Time, string)) ([]T, string, error) {
	if p.limit < 0 || p.limit > MaxPage {
		return nil, "", sandbox.Errorf(sandbox.Invalid, "limit must be from 1 to %d", MaxPage)
	}
	if p.limit == 0 {
		p.limit = DefaultPage
	}
	order, beyond := "DESC", "<"
	if p.ascending {
		order, beyond = "ASC", ">"
	}
	if p.cursor != "" {
		text, err := base64.RawURLEncoding.DecodeString(p.cursor)
		digits, id, _ := strings.Cut(string(text), ".")
		micros, parseErr := strconv.ParseInt(digits, 10, 64)
		if err != nil || parseErr != nil {
			return nil, "", sandbox.Errorf(sandbox.Invalid, "the paging token is not valid: pass the one from the previous page unchanged")
		}
		c.add(fmt.Sprintf("(%s, id) %s (?, ?)", p.column, beyond), micros, id)
	}
	query := fmt.Sprintf("SELECT record FROM %s%s ORDER BY %s %s, id %[4]s LIMIT %d", p.table, c.where(), p.column, order, p.limit+1)
	records, err := queryAll(ctx, s, scanJSON[T], query, c.args...)
	if err != nil || len(records) <= p.limit {
		return records, "", err
	}
	at, id := position(records[p.limit-1])
	return records[:p.limit], base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%d.%s", at.UnixMicro(), id)), nil
}

// nullIfEmpty keeps unnamed records out of a unique index.
func nullIfEmpty(name string) sql.NullString { return sql.NullString{String: name, Valid: name != ""} }
