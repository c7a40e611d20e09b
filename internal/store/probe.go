package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// PostgresReport is what ProbePostgres learns of a database that works.
type PostgresReport struct {
	Version        string
	MaxConnections int
	// Durable says that a commit is on its disk when it returns, and Standby that it is on another server's too.
	Durable, Standby  bool
	RoundTrip, Commit time.Duration
}

// ProbePostgres commits a real write with the rights that a worker needs. It leaves nothing behind, and migrates nothing.
func ProbePostgres(ctx context.Context, url string) (report PostgresReport, err error) {
	config, err := pgx.ParseConfig(url)
	if err != nil { // The error's text may contain the password.
		return report, errors.New("its URL is not valid: write postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return report, err
	}
	defer func() { _ = conn.Close(ctx) }()

	var readOnly bool
	err = conn.QueryRow(ctx, `SELECT current_setting('server_version'), current_setting('max_connections')::int,
		current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off',
		current_setting('synchronous_standby_names') <> '' AND current_setting('synchronous_commit') NOT IN ('off', 'local'),
		current_setting('transaction_read_only') = 'on'`).
		Scan(&report.Version, &report.MaxConnections, &report.Durable, &report.Standby, &readOnly)
	if err != nil {
		return report, err
	} else if readOnly {
		return report, fmt.Errorf("%s is read-only: give the address of the primary", config.Host)
	}
	start := time.Now()
	if err := conn.Ping(ctx); err != nil {
		return report, err
	}
	report.RoundTrip, start = time.Since(start), time.Now()
	// Statements that are sent together are one transaction.
	write := fmt.Sprintf(`CREATE TABLE %s (n INT); INSERT INTO %[1]s VALUES (1); DROP TABLE %[1]s`, "doctor_"+rand.Text())
	if _, err := conn.Exec(ctx, write); err != nil {
		return report, fmt.Errorf("the user %s cannot make and fill a table: %w", config.User, err)
	}
	report.Commit = time.Since(start)
	return report, nil
}
