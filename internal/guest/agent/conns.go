package agent

import (
	"context"
	"net"
	"net/http"
	"sync"

	"torpor/internal/sandbox"
)

// serverOnly refuses the sandbox's own processes, which could otherwise make themselves root.
type serverOnly struct{ net.Listener }

func (l serverOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if peer, ok := conn.RemoteAddr().(*net.TCPAddr); ok && peer.IP.String() == sandbox.GatewayAddress {
			return conn, nil
		}
		_ = conn.Close()
	}
}

// connSet holds the open connections from the server, tunnels included.
type connSet struct {
	open sync.Map
}

type connKey struct{}

func (s *connSet) add(ctx context.Context, conn net.Conn) context.Context {
	s.open.Store(conn, nil)
	return context.WithValue(ctx, connKey{}, conn)
}

func (s *connSet) forgetClosed(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed {
		s.open.Delete(conn)
	}
}

// dropOthers closes every connection but the one that carries the request of ctx.
func (s *connSet) dropOthers(ctx context.Context) {
	for key := range s.open.Range {
		if key == ctx.Value(connKey{}) {
			continue
		}
		if tcp, ok := key.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0) // its peer is gone, so a graceful close would only retransmit
		}
		_ = key.(net.Conn).Close()
	}
}
