package stall

import (
	"bufio"
	"errors"
	"net"
	"time"
)

// Hijack returns a connection whose writes have deadlines. Its reads have none, since a WebSocket
// may be idle for ever. TCP's keepalive finds a client that has vanished.
func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	raw, buffered, err := x.control.Hijack()
	if err != nil {
		return nil, nil, err
	}
	x.released = true
	x.resetClock()
	conn := hijacked{raw, x.timeout}
	buffered.Writer.Reset(conn)
	return conn, buffered, nil
}

type hijacked struct {
	net.Conn
	timeout time.Duration
}

func (c hijacked) Write(data []byte) (int, error) {
	return writeInPieces(data, func(piece []byte) (int, error) {
		_ = c.SetWriteDeadline(time.Now().Add(c.timeout)) // The write reports a closed connection.
		return c.Conn.Write(piece)
	})
}

// CloseWrite also limits how long the client may take to close its own half.
func (c hijacked) CloseWrite() error {
	half, ok := c.Conn.(interface{ CloseWrite() error })
	if !ok {
		return errors.ErrUnsupported
	}
	if err := c.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return err
	}
	return half.CloseWrite()
}
