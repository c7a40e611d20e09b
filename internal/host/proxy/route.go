package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"torpor/internal/base/wait"
)

// briefWait is how long a guest may be silent before its host is asked whether it speaks first, as mail servers do.
const briefWait = 200 * time.Millisecond

// route decides what becomes of a new connection.
func (c *guestConn) route() {
	link, port := c.proxy.link, c.address.Port()
	unread := func() bool { return link.Allows(Target{Address: c.address}) && !link.Rewrites().hasPort(port) }
	if unread() {
		c.tunnel(Target{c.knownName(""), c.address}, c, unread)
		return
	}
	if c.tunnelIfHostSpeaksFirst() {
		return
	}
	switch open := link.Allows(Target{Address: c.address}); c.awaitProtocol() {
	case protocolTLS:
		c.routeTLS()
	case protocolHTTP:
		if !open {
			c.proxy.web.take(c)
			return
		}
		fallthrough
	default:
		if target, stream, ok := c.nameless(c); ok {
			c.tunnel(target, stream, func() bool { return link.Allows(target) })
		} else {
			c.refuse(c.knownName(""))
		}
	}
}

func (c *guestConn) isWebPort() bool { return c.address.Port() == 80 || c.address.Port() == 443 }

// awaitProtocol gives up soon on other ports than the web's, where a short greeting may be all that the guest has to say.
func (c *guestConn) awaitProtocol() protocol {
	patience := briefWait
	if c.isWebPort() {
		patience = greetingTimeout
	}
	_ = c.SetReadDeadline(time.Now().Add(patience))
	defer func() { _ = c.SetReadDeadline(time.Time{}) }()
	for classify(c.greeting) == undecided && c.peek() == nil {
	}
	return classify(c.greeting)
}

// nameless judges a connection that carries no name of its own, by the names that led to its address. On the web's
// ports that is not enough, since many sites share an address.
func (c *guestConn) nameless(fromGuest io.Reader) (_ Target, stream io.Reader, ok bool) {
	link := c.proxy.link
	if link.Allows(Target{Address: c.address}) {
		return Target{c.knownName(""), c.address}, fromGuest, true
	}
	names := link.Names(c.address.Addr())
	i := slices.IndexFunc(names, func(name string) bool { return link.Allows(Target{name, c.address}) })
	if i < 0 || c.isWebPort() {
		return Target{}, nil, false
	}
	return Target{names[i], c.address}, &notWeb{stream: fromGuest}, true
}

// tunnelIfHostSpeaksFirst returns false once the guest has spoken, and true once it has dealt with the connection.
func (c *guestConn) tunnelIfHostSpeaksFirst() bool {
	guestSpoke := make(chan struct{})
	go func() {
		defer close(guestSpoke)
		_ = c.peek() // A failure shows again at the next read.
	}()
	select {
	case <-guestSpoke:
		return false
	case <-time.After(briefWait):
	}
	target, stream, ok := c.nameless(afterSignal{guestSpoke, c})
	if !ok || c.isWebPort() {
		<-guestSpoke
		return false
	}
	host, err := c.proxy.link.Dial(c.life, target)
	if err != nil {
		c.failDial(target, err)
		return true
	}
	defer host.Close()
	answer, hostSpoke := bufio.NewReader(host), make(chan struct{})
	go func() {
		defer close(hostSpoke)
		_, _ = answer.Peek(1)
	}()
	select {
	case <-guestSpoke:
	case <-hostSpoke:
	}
	if !wait.Closed(hostSpoke) {
		return false
	}
	c.join(target, stream, host, answer, func() bool { return c.proxy.link.Allows(target) })
	return true
}

// afterSignal is a reader that another goroutine is using until signal is closed.
type afterSignal struct {
	signal <-chan struct{}
	reader io.Reader
}

func (a afterSignal) Read(buffer []byte) (int, error) {
	<-a.signal
	return a.reader.Read(buffer)
}

func (c *guestConn) routeTLS() {
	_ = c.SetReadDeadline(time.Now().Add(greetingTimeout))
	name, _ := ParseName(c.serverName())
	_ = c.SetReadDeadline(time.Time{})
	link, target := c.proxy.link, Target{name, c.address}
	rewritten := func() bool { return link.Rewrites().covers(name, c.address.Port()) }
	switch {
	case !link.Allows(target):
		c.refuse(name)
	case !rewritten():
		if link.Allows(Target{Address: c.address}) {
			target.Name = c.knownName(name) // The guest may dial this address under any name, and is not believed.
		}
		c.tunnel(target, c, func() bool { return link.Allows(target) && !rewritten() })
	case c.keepWhile(func() bool { return link.Allows(target) && rewritten() }) && c.proxy.handshakes.Wait(c.life) == nil:
		c.secureName = name
		c.record(name, false)
		c.proxy.web.take(tls.Server(c, c.proxy.shared.Authority.serverConfig(name)))
	default:
		c.refuse(name)
	}
}

// tunnel carries the connection to its target unchanged, for as long as allowed holds.
func (c *guestConn) tunnel(target Target, fromGuest io.Reader, allowed func() bool) {
	host, err := c.proxy.link.Dial(c.life, target)
	if err != nil {
		c.failDial(target, err)
		return
	}
	defer host.Close()
	c.join(target, fromGuest, host, host, allowed)
}

func (c *guestConn) failDial(target Target, err error) {
	c.record(target.Name, errors.Is(err, ErrRefused))
	c.cut()
}

func (c *guestConn) join(target Target, fromGuest io.Reader, host net.Conn, fromHost io.Reader, allowed func() bool) {
	if !c.keepWhile(allowed) {
		c.refuse(target.Name)
		return
	}
	c.record(target.Name, false)
	defer c.Close()
	defer context.AfterFunc(c.life, func() { _ = host.Close() })()
	pass := func(to net.Conn, from io.Reader) {
		_, err := io.Copy(to, from)
		if errors.Is(err, ErrRefused) {
			c.record(target.Name, true)
		}
		if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			c.cut()
		}
	}
	sending := make(chan struct{})
	go func() {
		defer close(sending)
		pass(host, fromGuest)
	}()
	pass(c, fromHost)
	<-sending
}
