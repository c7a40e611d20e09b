package network

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/miekg/dns"

	"torpor/internal/host/proxy"
	"torpor/internal/sandbox"
)

const (
	// proxyPort is where the proxy listens in a link's router. A guest reaches it only by being diverted there.
	proxyPort = 3128
	// maxDialled is how many of a name's addresses are tried.
	maxDialled = 4
)

// startProxy starts the link's proxy, unless it runs. Most links never need one.
func (l *Link) startProxy() error {
	if l.proxy.Load() != nil {
		return nil
	}
	var listener *net.TCPListener
	err := inside(l.router, func() (err error) {
		listener, err = net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(gatewayAddress, proxyPort)))
		return err
	})
	if err == nil {
		l.proxy.Store(proxy.Start(l.host.proxies, gateway{l, l.journal}, listener))
	}
	return err
}

// gateway is a link as its proxy sees it. It dials from the host's own namespace, where the operator's proxy can
// be reached, so it must apply the guards itself.
type gateway struct {
	link *Link
	*journal
}

func (g gateway) Rewrites() *proxy.Rewrites { return g.link.policy.Load().rewrites }

func (g gateway) Stir(arrived bool) { g.link.stir(arrived) }

func (g gateway) Allows(target proxy.Target) bool {
	p := g.link.policy.Load()
	return !g.link.host.isGuarded(target.Address.Addr()) && (p.allowsAddress(target.Address) || p.allowsName(target.Name, target.Address.Port()))
}

func (g gateway) Names(address netip.Addr) (names []string) {
	_ = g.link.withRules(func(r *rules) error {
		names = r.namesOf(address, time.Now())
		return nil
	})
	return names
}

func (g gateway) Dial(ctx context.Context, target proxy.Target) (net.Conn, error) {
	chosen := target.Address.Addr()
	var failure error
	if target.Name == "" || slices.Contains(g.Names(chosen), target.Name) {
		conn, err := g.dialAny(ctx, target, []netip.Addr{chosen})
		// The guest's own connect has succeeded, so it will not try the name's other addresses itself.
		if err == nil || target.Name == "" || errors.Is(err, proxy.ErrRefused) {
			return conn, err
		}
		failure = err
	}
	addresses, err := g.lookUp(ctx, target.Name)
	if failure != nil {
		addresses = slices.DeleteFunc(addresses, func(address netip.Addr) bool { return address == chosen })
	}
	if len(addresses) == 0 {
		return nil, cmp.Or(failure, err)
	}
	return g.dialAny(ctx, target, addresses)
}

// dialAny tries in turn those of a target's addresses that are allowed.
func (g gateway) dialAny(ctx context.Context, target proxy.Target, addresses []netip.Addr) (_ net.Conn, err error) {
	at := func(address netip.Addr) proxy.Target {
		return proxy.Target{Name: target.Name, Address: netip.AddrPortFrom(address, target.Address.Port())}
	}
	addresses = slices.DeleteFunc(addresses, func(address netip.Addr) bool { return !g.Allows(at(address)) })
	err = proxy.ErrRefused
	for _, address := range addresses[:min(len(addresses), maxDialled)] {
		var conn net.Conn
		if conn, err = g.dialAllowed(ctx, at(address)); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

func (g gateway) lookUp(ctx context.Context, name string) ([]netip.Addr, error) {
	resolver := g.link.resolver
	if !resolver.mayAsk(name) {
		return nil, proxy.ErrRefused
	}
	if err := resolver.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	reply, err := resolver.resolve(dns.Fqdn(name), dns.TypeA)
	if err != nil {
		return nil, err
	}
	if addresses := addressesIn(reply); len(addresses) > 0 {
		return addresses, nil
	}
	return nil, errors.New("the name has no address")
}

// dialAllowed goes through the sandbox's own proxy, if it has one.
func (g gateway) dialAllowed(ctx context.Context, target proxy.Target) (net.Conn, error) {
	host, p := g.link.host, g.link.policy.Load()
	if p.socks.Address == "" {
		return host.dial(ctx, target)
	}
	socks, err := host.findProxy(ctx, p.socks)
	if err != nil {
		return nil, err
	}
	conn, err := host.dial(ctx, socks)
	if err != nil {
		return nil, err
	}
	if p.allowsAddress(target.Address) { // As on E2B, the proxy is given a name only if that is what was allowed.
		target.Name = ""
	}
	return host.proxies.ThroughSOCKS(ctx, conn, p.socks, hostPortOf(target))
}

func hostPortOf(target proxy.Target) string {
	if _, ok := proxy.ParseName(target.Name); !ok {
		return target.Address.String()
	}
	return net.JoinHostPort(target.Name, strconv.Itoa(int(target.Address.Port())))
}

// dial goes through the operator's proxy, if there is one, to all but the guarded addresses that the operator has opened.
func (h *Host) dial(ctx context.Context, target proxy.Target) (net.Conn, error) {
	if outbound := h.proxies.Outbound; outbound.Upstream != nil && !h.guards.isInternal(target.Address.Addr()) {
		return outbound.DialUpstream(ctx, hostPortOf(target))
	}
	return proxy.DialDirect(ctx, target.Address.String())
}

func (h *Host) isGuarded(address netip.Addr) bool { return h.guarded.Load().has(address) }

// findProxy looks up a sandbox's own proxy, which must be where the sandbox could go itself.
func (h *Host) findProxy(ctx context.Context, socks sandbox.SOCKSProxy) (proxy.Target, error) {
	text, digits, _ := net.SplitHostPort(socks.Address)
	port, _ := strconv.ParseUint(digits, 10, 16) // Validate has seen it.
	name, _ := proxy.ParseName(text)
	var addresses []netip.Addr
	if address, err := netip.ParseAddr(text); err == nil {
		addresses = append(addresses, address.Unmap())
	} else if reply, err := h.upstream.ask(ctx, dns.Fqdn(name), dns.TypeA); err == nil {
		addresses = addressesIn(reply)
	}
	if addresses = slices.DeleteFunc(addresses, h.isGuarded); len(addresses) == 0 {
		return proxy.Target{}, sandbox.Errorf(sandbox.Invalid, "the egress proxy %.80q has no address, or only one that is closed to sandboxes", socks.Address)
	}
	return proxy.Target{Name: name, Address: netip.AddrPortFrom(addresses[0], uint16(port))}, nil
}

// CheckProxy reports whether sandboxes could reach the proxy in rules that are valid, if they have one.
func (h *Host) CheckProxy(ctx context.Context, egress sandbox.Egress) (err error) {
	if egress.Proxy.Address != "" {
		_, err = h.findProxy(ctx, egress.Proxy)
	}
	return err
}
