package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Row is one row by column name. Its values are strings, whole numbers, booleans and nil.
type Row map[string]any

// ID returns the row's column "id".
func (r Row) ID() string {
	id, _ := r["id"].(string)
	return id
}

// portable holds the tables that the archive carries to a new machine, and how their rows are chosen. Their
// column names are thereby a stored format: a migration may only add columns that have defaults.
var portable = map[string]string{
	"api_keys":  `ORDER BY id`,
	"quotas":    `ORDER BY team`,
	"secrets":   `ORDER BY id`,
	"volumes":   `WHERE s3 <> '' AND ready ORDER BY id`, // a local volume has its own manifest
	"templates": `WHERE team <> '' ORDER BY id`,         // each server makes its own built-in ones
}

// ExportRows reads a portable table.
func (s *Store) ExportRows(ctx context.Context, table string) ([]Row, error) {
	choice, ok := portable[table]
	if !ok {
		return nil, fmt.Errorf("no portable table %.50q", table)
	}
	return queryAll(ctx, s, scanRow, `SELECT * FROM `+table+` `+choice)
}

func scanRow(rows *sql.Rows) (Row, error) {
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values, targets := make([]any, len(columns)), make([]any, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	if err := rows.Scan(targets...); err != nil {
		return nil, err
	}
	row := Row{}
	for i, column := range columns {
		row[column] = values[i]
	}
	return row, nil
}

// ImportRows adds rows from another server, whose numbers may be json.Numbers. Rows that clash
// with this server's are left out.
func (s *Store) ImportRows(ctx context.Context, table string, rows []Row) error {
	if _, ok := portable[table]; !ok {
		return fmt.Errorf("no portable table %.50q", table)
	}
	return s.tx(ctx, func(tx *sql.Tx) error {
		for _, row := range rows {
			if err := s.insertRow(ctx, tx, table, row); err != nil {
				return fmt.Errorf("import %s: %w", table, err)
			}
		}
		return nil
	})
}

func (s *Store) insertRow(ctx context.Context, tx *sql.Tx, table string, row Row) (err error) {
	columns := slices.Sorted(maps.Keys(row))
	marks, values := make([]string, len(columns)), make([]any, len(columns))
	for i, column := range columns {
		if strings.Trim(column, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
			return fmt.Errorf("invalid column %.50q", column)
		}
		marks[i], values[i] = fmt.Sprint("$", i+1), row[column]
		if number, ok := values[i].(json.Number); ok && s.shared {
			values[i] = number.String() // SQLite's booleans are numbers, which PostgreSQL takes only as text.
		} else if ok {
			if values[i], err = number.Int64(); err != nil {
				return err
			}
		}
	}
	_, err = tx.ExecContext(ctx, fmt.Sprintf(`INSERT INTO %s ("%s") VALUES (%s) ON CONFLICT DO NOTHING`,
		table, strings.Join(columns, `", "`), strings.Join(marks, ", ")), values...)
	return err
}
