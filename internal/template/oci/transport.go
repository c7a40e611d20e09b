package oci

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"syscall"
	"time"

	"torpor/internal/sandbox"
)

const (
	dialTimeout   = 15 * time.Second
	answerTimeout = time.Minute
)

// NewTransport returns a transport for one build. If allowed is not nil, it connects only to
// addresses that pass, whatever name, redirect or token service led there.
func NewTransport(allowed func(netip.Addr) (bool, error)) *http.Transport {
	open := &net.Dialer{Timeout: dialTimeout}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: open.DialContext, ForceAttemptHTTP2: true,
		TLSHandshakeTimeout: dialTimeout, ResponseHeaderTimeout: answerTimeout, IdleConnTimeout: answerTimeout,
	}
	if allowed != nil {
		g := &guard{allowed: allowed, open: open}
		transport.Proxy, transport.DialContext = g.proxy, g.dial
	}
	return transport
}

type guard struct {
	allowed func(netip.Addr) (bool, error)
	open    *net.Dialer
	// proxies holds the host names of the operator's own proxies, which are usually private.
	proxies sync.Map
}

func (g *guard) check(address netip.Addr) error {
	address = address.Unmap()
	allowed, err := g.allowed(address)
	if err == nil && !allowed {
		return sandbox.Errorf(sandbox.Forbidden, "%s is closed to builds, as it is to sandboxes: "+
			"use the operator's key, or ask the operator to open it with `torpor serve --allow-private`", address)
	}
	return err
}

// proxy checks the target by its name when the connection will not show its address.
func (g *guard) proxy(request *http.Request) (*url.URL, error) {
	proxy, err := http.ProxyFromEnvironment(request)
	if err != nil {
		return nil, err
	}
	target := request.URL.Hostname()
	if _, isProxy := g.proxies.Load(target); proxy == nil && !isProxy {
		return nil, nil // no proxy
	}
	addresses, err := net.DefaultResolver.LookupNetIP(request.Context(), "ip4", target)
	if err != nil {
		return nil, err
	}
	for _, address := range addresses {
		if err := g.check(address); err != nil {
			return nil, err
		}
	}
	if proxy != nil {
		g.proxies.Store(proxy.Hostname(), true)
	}
	return proxy, nil
}

func (g *guard) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	if _, isProxy := g.proxies.Load(host); isProxy {
		return g.open.DialContext(ctx, network, address)
	}
	dialer := *g.open
	dialer.Control = func(_, resolved string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return g.check(target.Addr())
	}
	// Sandboxes have no IPv6, so neither have the guards.
	return dialer.DialContext(ctx, "tcp4", address)
}
