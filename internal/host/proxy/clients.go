package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"
)

// clients hold one guest's connections to hosts. A request that upgrades needs HTTP/1, and plain HTTP/2 cannot be negotiated.
type clients struct{ negotiated, http1, plainHTTP2 *http.Transport }

func (c *clients) pick(r *http.Request, scheme string) *http.Transport {
	switch {
	case r.Header.Get("Upgrade") != "":
		return c.http1
	case scheme == "http" && r.ProtoMajor == 2:
		return c.plainHTTP2
	}
	return c.negotiated
}

// renewClients makes later requests dial afresh, and so be judged by the present rules.
func (w *webServer) renewClients() {
	var negotiated, http1, plainHTTP2 http.Protocols
	http1.SetHTTP1(true)
	negotiated.SetHTTP1(true)
	negotiated.SetHTTP2(true)
	plainHTTP2.SetUnencryptedHTTP2(true)
	if old := w.clients.Swap(&clients{w.newClient(negotiated), w.newClient(http1), w.newClient(plainHTTP2)}); old != nil {
		for _, client := range []*http.Transport{old.negotiated, old.http1, old.plainHTTP2} {
			client.CloseIdleConnections()
		}
	}
}

func (w *webServer) newClient(protocols http.Protocols) *http.Transport {
	return &http.Transport{
		DialContext: w.dial, Protocols: &protocols, TLSClientConfig: &tls.Config{RootCAs: w.proxy.shared.Outbound.Roots},
		DisableCompression: true, TLSHandshakeTimeout: greetingTimeout, ExpectContinueTimeout: time.Second,
		IdleConnTimeout: idleTimeout, MaxIdleConns: 32, MaxIdleConnsPerHost: 32, MaxConnsPerHost: maxRequests, MaxResponseHeaderBytes: maxHeaderBytes,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow},
	}
}

// dial goes by the name alone, whatever address the guest chose.
func (w *webServer) dial(ctx context.Context, _, address string) (net.Conn, error) {
	name, digits, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return nil, err
	}
	// A dial outlives the request that it was for, so it has a limit and an end of its own.
	select {
	case w.hostSlots <- struct{}{}:
	default:
		return nil, errors.New("the guest has too many connections to hosts")
	}
	release := sync.OnceFunc(func() { <-w.hostSlots })
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.proxy.life, cancel)()
	var conn net.Conn
	if err = w.proxy.handshakes.Wait(ctx); err == nil {
		conn, err = w.proxy.link.Dial(ctx, Target{name, netip.AddrPortFrom(netip.Addr{}, uint16(port))})
	}
	if err != nil {
		release()
		return nil, err
	}
	return &hostConn{conn, release, context.AfterFunc(w.proxy.life, func() { _ = conn.Close() })}, nil
}

// hostConn is closed when the proxy stops, so that a sleeper leaves nothing running.
type hostConn struct {
	net.Conn
	release func()
	unwatch func() bool
}

func (c *hostConn) Close() error {
	c.unwatch()
	c.release()
	return c.Conn.Close()
}
