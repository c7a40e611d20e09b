package agentclient

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"torpor/internal/guest/wire"
	"torpor/internal/sandbox"
)

const tunnelTimeout = 30 * time.Second

var (
	// ErrPortClosed matches a port on which nothing in the guest listens.
	ErrPortClosed = errors.New("port is not open")
	// ErrTooManyTunnels is what DialPort returns while the guest has as many as it may.
	ErrTooManyTunnels = sandbox.Errorf(sandbox.Exhausted,
		"the sandbox's ports have %d open connections, which is the limit: try again later", maxTunnels)
)

// DialPort connects to a TCP port from inside the guest, so it reaches servers bound to loopback.
func (c *Client) DialPort(ctx context.Context, port int) (_ net.Conn, err error) {
	free := sync.OnceFunc(func() { c.tunnels.Add(-1) })
	defer func() {
		if err != nil {
			free()
		}
	}()
	if c.tunnels.Add(1) > maxTunnels {
		return nil, ErrTooManyTunnels
	}
	conn, err := c.dialer.dial(ctx)
	if err != nil {
		return nil, explain(ctx, err)
	}
	limited, cancel := context.WithTimeout(ctx, tunnelTimeout)
	defer cancel()
	keep := context.AfterFunc(limited, func() { _ = conn.Close() })
	early, err := openTunnel(conn, port)
	if !keep() {
		return nil, explain(ctx, limited.Err())
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &tunnel{Conn: conn, reader: io.MultiReader(early, conn), free: free}, nil
}

// openTunnel returns the port's bytes that arrived along with the agent's answer.
func openTunnel(conn io.ReadWriter, port int) (early io.Reader, err error) {
	if _, err := fmt.Fprintf(conn, "GET %s%d HTTP/1.1\r\nHost: agent\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n", wire.PortsRoute, port); err != nil {
		return nil, unreachable(err)
	}
	head := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	response, err := http.ReadResponse(head, nil)
	if err != nil {
		return nil, unreachable(err)
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		return io.LimitReader(head, int64(head.Buffered())), nil
	}
	if err = readFailure(response); sandbox.KindOf(err) == sandbox.NotFound {
		return nil, fmt.Errorf("dial port %d: %w", port, ErrPortClosed)
	}
	return nil, err
}

type tunnel struct {
	net.Conn
	reader io.Reader
	free   func()
}

func (t *tunnel) Read(p []byte) (int, error) { return t.reader.Read(p) }

func (t *tunnel) Close() error {
	t.free()
	return t.Conn.Close()
}
