package agent

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/wire"
)

const tunnelLimit = 30 * time.Second

// ErrPortClosed matches a port on which nothing in the guest listens.
var ErrPortClosed = errors.New("port is not open")

// DialPort connects to a TCP port from inside the guest, so it reaches servers bound to loopback.
func (c *Client) DialPort(ctx context.Context, port int) (net.Conn, error) {
	conn, err := c.dialer.dial(ctx)
	if err != nil {
		return nil, explain(ctx, err)
	}
	limited, cancel := context.WithTimeout(ctx, tunnelLimit)
	defer cancel()
	keep := context.AfterFunc(limited, func() { _ = conn.Close() })
	tunnel, err := openTunnel(conn, port)
	if !keep() {
		return nil, explain(ctx, limited.Err())
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return tunnel, nil
}

func openTunnel(conn net.Conn, port int) (net.Conn, error) {
	if _, err := fmt.Fprintf(conn, "GET %s%d HTTP/1.1\r\nHost: agent\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n", wire.PortsRoute, port); err != nil {
		return nil, unreachable(err)
	}
	head := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	response, err := http.ReadResponse(head, nil)
	if err != nil {
		return nil, unreachable(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		err := readFailure(response)
		if sandbox.KindOf(err) == sandbox.NotFound {
			return nil, fmt.Errorf("dial port %d: %w", port, ErrPortClosed)
		}
		return nil, err
	}
	early := io.LimitReader(head, int64(head.Buffered()))
	return &tunnel{Conn: conn, reader: io.MultiReader(early, conn)}, nil
}

// tunnel begins with the bytes that arrived along with the agent's answer.
type tunnel struct {
	net.Conn
	reader io.Reader
}

func (t *tunnel) Read(p []byte) (int, error) { return t.reader.Read(p) }
