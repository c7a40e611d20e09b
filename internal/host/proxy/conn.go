package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
)

// guestConn is one connection from the guest. It counts what crosses it, and lets its first bytes be read twice.
type guestConn struct {
	// The embedded type is an interface, so that io.Copy cannot get round the counting.
	net.Conn
	socket *net.TCPConn
	proxy  *Proxy
	// address is the one that the guest dialled.
	address netip.AddrPort
	began   time.Time
	// life ends with the connection.
	life context.Context
	end  context.CancelFunc

	// greeting is what peek has read and Read has not yet returned.
	greeting []byte
	// secureName is the name under which the proxy has ended the connection's TLS, if it has.
	secureName string

	sent, received atomic.Int64

	mu sync.Mutex
	// line is where the record has this connection. It is nil until the connection has been judged.
	line *sandbox.Attempt
	// recordedName is the name that was last recorded, and secrets the names of those used.
	recordedName string
	secrets      []string
	allowed      func() bool
}

func newGuestConn(p *Proxy, socket *net.TCPConn) (*guestConn, error) {
	address, err := originalDestination(socket)
	if err != nil {
		return nil, err
	}
	c := &guestConn{Conn: socket, socket: socket, proxy: p, address: address, began: time.Now()}
	c.life, c.end = context.WithCancel(p.life)
	context.AfterFunc(c.life, func() { _ = socket.Close() })
	// Keepalives would take a frozen guest for a dead one.
	return c, socket.SetKeepAlive(false)
}

func originalDestination(socket *net.TCPConn) (address netip.AddrPort, failure error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return address, err
	}
	err = raw.Control(func(fd uintptr) {
		// The answer is a sockaddr_in, for which package unix has no call. This one reads as many bytes.
		answer, err := unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST)
		if failure = err; err == nil {
			address = netip.AddrPortFrom(netip.AddrFrom4([4]byte(answer.Multiaddr[4:8])), binary.BigEndian.Uint16(answer.Multiaddr[2:4]))
		}
	})
	return address, errors.Join(err, failure)
}

func (c *guestConn) readSocket(buffer []byte) (int, error) {
	n, err := c.socket.Read(buffer)
	if n > 0 {
		c.sent.Add(int64(n))
		if c.wasAllowed() {
			c.proxy.link.Stir(false)
		}
	}
	return n, err
}

// peek adds the guest's next bytes to the greeting.
func (c *guestConn) peek() error {
	const maxGreeting = 64 << 10
	if len(c.greeting) >= maxGreeting {
		return errors.New("the greeting is too long")
	}
	c.greeting = slices.Grow(c.greeting, 2048)
	n, err := c.readSocket(c.greeting[len(c.greeting):cap(c.greeting)])
	c.greeting = c.greeting[:len(c.greeting)+n]
	return err
}

func (c *guestConn) Read(buffer []byte) (int, error) {
	if len(c.greeting) == 0 {
		return c.readSocket(buffer)
	}
	n := copy(buffer, c.greeting)
	c.greeting = c.greeting[n:]
	return n, nil
}

func (c *guestConn) Write(data []byte) (int, error) {
	c.proxy.link.Stir(true)
	n, err := c.socket.Write(data)
	c.received.Add(int64(n))
	return n, err
}

func (c *guestConn) CloseWrite() error {
	c.proxy.link.Stir(true)
	return c.socket.CloseWrite()
}

func (c *guestConn) Close() error {
	c.end()
	_ = c.socket.Close()
	c.mu.Lock()
	unjudged := c.line == nil
	c.mu.Unlock()
	if unjudged {
		c.record(c.knownName(""), !c.proxy.link.Allows(Target{Address: c.address}))
	}
	c.report()
	c.proxy.forget(c)
	return nil
}

// cut closes the connection with a reset, so that the guest cannot take it for the end of an answer.
func (c *guestConn) cut() {
	_ = c.socket.SetLinger(0)
	if c.wasAllowed() {
		c.proxy.link.Stir(true) // A paused reader must learn of it.
	}
	_ = c.Close()
}

// wasAllowed decides whether the connection counts as traffic. Refused ones keep no sandbox awake.
func (c *guestConn) wasAllowed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.line != nil && !c.line.Refused
}

func (c *guestConn) refuse(name string) {
	c.record(name, true)
	c.cut()
}

// knownName returns claimed if the guest was really given this address for it, and else the latest name that it was.
func (c *guestConn) knownName(claimed string) string {
	names := c.proxy.link.Names(c.address.Addr())
	if slices.Contains(names, claimed) {
		return claimed
	} else if len(names) > 0 {
		return names[0]
	}
	return ""
}

// record adds the connection to the record. A later call adds a line only for a refusal, or for a request to another host.
func (c *guestConn) record(name string, refused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	attempt := sandbox.Attempt{Time: time.Now(), Protocol: "tcp", Name: name, Address: c.address.Addr().String(), Port: int(c.address.Port()), Refused: refused}
	switch {
	case c.line == nil:
		attempt.Time = c.began
		c.line, c.recordedName = new(c.proxy.link.Record(attempt)), name
	case refused:
		c.proxy.link.Record(attempt)
	case c.line.Refused || name != c.recordedName:
		c.reportLocked(nil)
		c.line, c.recordedName = new(c.proxy.link.Record(attempt)), name
	}
}

// report adds to the record the bytes that have crossed since the last call.
func (c *guestConn) report() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reportLocked(nil)
}

func (c *guestConn) reportSecret(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(c.secrets, name) {
		c.secrets = append(c.secrets, name)
		c.reportLocked([]string{name})
	}
}

func (c *guestConn) reportLocked(secrets []string) {
	if c.line == nil {
		return
	}
	part := sandbox.Connection{Attempt: *c.line, Sent: c.sent.Swap(0), Received: c.received.Swap(0), Secrets: secrets}
	// What a guest sends on a refused connection never leaves the host.
	if !part.Refused && (part.Sent+part.Received > 0 || len(secrets) > 0) {
		c.proxy.link.Amend(part)
	}
}

// keepWhile has the connection cut when a change of rules makes allowed false. It returns what allowed says now.
func (c *guestConn) keepWhile(allowed func() bool) bool {
	c.mu.Lock()
	c.allowed = allowed
	c.mu.Unlock()
	return allowed()
}

func (c *guestConn) isStillAllowed() bool {
	c.mu.Lock()
	allowed := c.allowed
	c.mu.Unlock()
	return allowed == nil || allowed()
}
