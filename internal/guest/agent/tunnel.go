package agent

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"

	"torpor/internal/sandbox"
)

const portDialTimeout = 10 * time.Second

// tunnel joins the server's connection to a port of the guest, and passes on the close of either side.
func (a *agent) tunnel(w http.ResponseWriter, r *http.Request) error {
	inner, err := dialOwnPort(r.Context(), r.PathValue("port"))
	if err != nil {
		return failf(connect.CodeNotFound, "%v", err)
	}
	defer inner.Close()
	outer, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer a.conns.open.Delete(outer)
	defer outer.Close()

	go func() {
		// The connections are wrapped so that io.Copy does not splice, which would hold two pipes for each direction.
		_, _ = io.Copy(struct{ io.Writer }{inner}, struct{ io.Reader }{outer})
		_ = inner.Close()
	}()
	answer := strings.NewReader("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
	_, _ = io.Copy(struct{ io.Writer }{outer}, io.MultiReader(answer, struct{ io.Reader }{inner}))
	return nil
}

// dialOwnPort tries each address that a server may have bound.
func dialOwnPort(ctx context.Context, port string) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: portDialTimeout, KeepAlive: -1}
	for _, host := range []string{"127.0.0.1", "::1", sandbox.GuestAddress} {
		if conn, err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(host, port)); err == nil {
			break
		}
	}
	return conn, err
}
