package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	connectTimeout = 5 * time.Second
	// answerTimeout ends a connection to a server that has fallen silent, since most writes run under
	// a context that never ends.
	answerTimeout = 30 * time.Second
	// connectionLife makes a worker follow a name that has moved to another server.
	connectionLife = 5 * time.Minute
	// readOnlyCode is the SQLSTATE with which a standby refuses a write.
	readOnlyCode = "25006"
	// sessionSettings free the locks of a worker that is cut off, which would hold up all the others. The
	// store's locking also counts on each statement seeing what was committed before it.
	sessionSettings = `SET idle_in_transaction_session_timeout = '5s'; SET tcp_keepalives_idle = 10;
		SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; SET default_transaction_isolation = 'read committed'`
)

func newPool(config *pgx.ConnConfig, size int) *sql.DB {
	config = config.Copy()
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, fmt.Errorf("%w (%w)", errOutage, err)
		}
		return &watchedConn{Conn: conn, silence: time.AfterFunc(answerTimeout, func() { _ = conn.Close() })}, nil
	}
	// After a failover the old primary may return as a reader, while the name still leads to it.
	config.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		if err := pgconn.ValidateConnectTargetSessionAttrsReadWrite(ctx, conn); err != nil {
			return fmt.Errorf("%w (%w)", errOutage, err)
		}
		return nil
	}
	survives := config.OnPgError
	config.OnPgError = func(conn *pgconn.PgConn, err *pgconn.PgError) bool {
		return err.Code != readOnlyCode && survives(conn, err)
	}
	db := sql.OpenDB(textConnector{stdlib.GetConnector(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sessionSettings)
		return err
	}))})
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	db.SetConnMaxLifetime(connectionLife)
	return db
}

// watchedConn closes when what it has written goes unanswered.
type watchedConn struct {
	net.Conn
	silence *time.Timer
}

func (c *watchedConn) Write(data []byte) (int, error) {
	c.silence.Reset(answerTimeout)
	return c.Conn.Write(data)
}

func (c *watchedConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if n > 0 {
		c.silence.Stop()
	}
	return n, err
}

// textConnector makes connections that take any string, as SQLite does. PostgreSQL refuses a NUL
// or invalid UTF-8, which users and guests may send.
type textConnector struct{ driver.Connector }

func (c textConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if plain, ok := conn.(*stdlib.Conn); ok {
		conn = textConn{plain}
	}
	return conn, err
}

// Storable replaces NUL and invalid UTF-8, which PostgreSQL refuses in text.
func Storable(text string) string {
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\uFFFD"), "\uFFFD")
}

type textConn struct{ *stdlib.Conn }

func (textConn) CheckNamedValue(arg *driver.NamedValue) (err error) {
	arg.Value, err = driver.DefaultParameterConverter.ConvertValue(arg.Value)
	if text, ok := arg.Value.(string); ok {
		arg.Value = Storable(text)
	}
	return err
}
