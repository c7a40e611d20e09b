package agentclient

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"torpor/internal/guest/wire"
)

const (
	maxHeaderBytes = 16 << 10
	maxIdleConns   = 8
	// maxConns keeps one sandbox from using up the server's file descriptors. Tunnels, which anyone
	// can open to a public port, get only a part, so that they cannot lock the sandbox's user out.
	maxConns    = 4096
	maxTunnels  = 1024
	dialTimeout = 30 * time.Second
)

var errTooManyConns = errors.New("too many connections")

// dialer keeps track of a guest's connections, so that all can be closed when it ends.
type dialer struct {
	connect func(context.Context) (net.Conn, error)
	life    context.Context
	end     context.CancelFunc

	mu    sync.Mutex
	conns map[*trackedConn]struct{}
}

func newDialer(connect func(context.Context) (net.Conn, error)) *dialer {
	life, end := context.WithCancel(context.Background())
	return &dialer{connect: connect, life: life, end: end, conns: map[*trackedConn]struct{}{}}
}

func (d *dialer) closed() bool { return d.life.Err() != nil }

func (d *dialer) dial(ctx context.Context) (net.Conn, error) {
	if d.closed() {
		return nil, net.ErrClosed
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(d.life, cancel)()
	conn, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	return d.track(conn)
}

func (d *dialer) track(conn net.Conn) (net.Conn, error) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		// Keepalive probes cost an idle guest CPU, and a paused one cannot answer them.
		_ = tcp.SetKeepAlive(false)
		// Unsent bytes for a guest that has gone would keep its network namespace alive.
		_ = tcp.SetLinger(0)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed() {
		return nil, errors.Join(net.ErrClosed, conn.Close())
	}
	if len(d.conns) >= maxConns {
		return nil, errors.Join(errTooManyConns, conn.Close())
	}
	tracked := &trackedConn{Conn: conn, dialer: d}
	d.conns[tracked] = struct{}{}
	return tracked, nil
}

func (d *dialer) close() {
	d.end()
	d.mu.Lock()
	defer d.mu.Unlock()
	for conn := range d.conns {
		_ = conn.Conn.Close()
	}
	clear(d.conns)
}

type trackedConn struct {
	net.Conn
	dialer *dialer
}

func (c *trackedConn) Close() error {
	c.dialer.mu.Lock()
	delete(c.dialer.conns, c)
	c.dialer.mu.Unlock()
	return c.Conn.Close()
}

// transport is an HTTP client that follows no redirect and bounds the answers to RPCs.
type transport struct {
	conns *http.Transport
}

func newTransport(d *dialer) *transport {
	return &transport{conns: &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return d.dial(ctx) },
		MaxIdleConnsPerHost:    maxIdleConns,
		MaxResponseHeaderBytes: maxHeaderBytes,
		DisableCompression:     true,
	}}
}

// Do sends an RPC.
func (t *transport) Do(request *http.Request) (*http.Response, error) {
	// Only the server enforces deadlines, since the guest's clock stops and jumps.
	request.Header.Del("Connect-Timeout-Ms")
	response, err := t.conns.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	limit := int64(maxMessageBytes)
	if returnsList(request.URL.Path) && response.StatusCode == http.StatusOK {
		limit = wire.MaxListBytes
	}
	response.Body = http.MaxBytesReader(nil, response.Body, limit)
	return response, nil
}
