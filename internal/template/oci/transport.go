package oci

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"time"

	"torpor/internal/host/network"
	"torpor/internal/host/proxy"
	"torpor/internal/sandbox"
)

const (
	dialTimeout   = 15 * time.Second
	answerTimeout = time.Minute
)

// NewTransport returns a transport for one build. If allowed is not nil, it connects only to
// addresses that pass, whatever name, redirect or token service led there.
func NewTransport(allowed func(netip.Addr) (bool, error), outbound proxy.Outbound) *http.Transport {
	open := &net.Dialer{Timeout: dialTimeout}
	transport := &http.Transport{
		Proxy: outbound.ProxyFor, TLSClientConfig: &tls.Config{RootCAs: outbound.Roots}, DialContext: open.DialContext, ForceAttemptHTTP2: true,
		TLSHandshakeTimeout: dialTimeout, ResponseHeaderTimeout: answerTimeout, IdleConnTimeout: answerTimeout,
	}
	if allowed != nil {
		g := &guard{DialGuard: network.DialGuard{Allows: allowed, Refusal: errClosed}, open: open, outbound: outbound}
		transport.Proxy, transport.DialContext = g.proxy, g.dial
	}
	return transport
}

type guard struct {
	network.DialGuard

	open     *net.Dialer
	outbound proxy.Outbound
	// proxies holds the host names of the operator's own proxies, which are usually private.
	proxies sync.Map
}

func errClosed(address netip.Addr) error {
	return sandbox.Errorf(sandbox.Forbidden, "%s is closed to builds, as it is to sandboxes: "+
		"use the operator's key, or ask the operator to open it with `torpor serve --allow-private`", address)
}

// proxy checks the target by its name when the connection will not show its address.
func (g *guard) proxy(request *http.Request) (*url.URL, error) {
	proxy, err := g.outbound.ProxyFor(request)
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
		if err := g.Check(address); err != nil {
			return nil, err
		}
	}
	if proxy != nil {
		g.proxies.Store(proxy.Hostname(), true)
	}
	return proxy, nil
}

func (g *guard) dial(ctx context.Context, protocol, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address)
	if _, isProxy := g.proxies.Load(host); isProxy {
		return g.open.DialContext(ctx, protocol, address)
	}
	// Sandboxes have no IPv6, so neither have the guards.
	return g.Dialer(dialTimeout).DialContext(ctx, "tcp4", address)
}
