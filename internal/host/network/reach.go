package network

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
)

var (
	publicIPv6 = netip.MustParsePrefix("2000::/3")
	// tunnelledIPv6 is Teredo and 6to4, which stand for IPv4 addresses.
	tunnelledIPv6 = []netip.Prefix{netip.MustParsePrefix("2001::/32"), netip.MustParsePrefix("2002::/16")}
)

// Reach applies the guards of sandboxes to the requests that the server makes for a tenant.
// It differs in that the operator may open a loopback address, by naming it alone.
type Reach struct {
	guards   guards
	loopback []netip.Addr
}

// NewReach takes the same lists as Options.
func NewReach(allowPrivate, guard []string) (Reach, error) {
	g, err := newGuards(allowPrivate, guard)
	reach := Reach{guards: g}
	for _, entry := range allowPrivate {
		if prefix, ok := parseRange(entry); ok && prefix.IsSingleIP() && prefix.Addr().IsLoopback() {
			reach.loopback = append(reach.loopback, prefix.Addr())
		}
	}
	return reach, err
}

// Allows reports whether such a request may go to address.
func (r Reach) Allows(address netip.Addr) (bool, error) {
	address = address.Unmap()
	if !address.Is4() {
		return r.allowsIPv6(address)
	}
	guarded, err := r.guards.current()
	if err != nil {
		return false, err
	}
	return slices.Contains(r.loopback, address) || !guarded.has(address), nil
}

// allowsIPv6 wants a public address outside the host's own networks, where a cloud keeps its
// private machines although their addresses are global.
func (r Reach) allowsIPv6(address netip.Addr) (bool, error) {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return false, fmt.Errorf("list host addresses: %w", err)
	}
	closed := slices.Concat(tunnelledIPv6, r.guards.closedIPv6)
	for _, own := range addresses {
		if prefix, err := netip.ParsePrefix(own.String()); err == nil {
			closed = append(closed, prefix)
		}
	}
	return publicIPv6.Contains(address) && !slices.ContainsFunc(closed, func(p netip.Prefix) bool { return p.Contains(address) }), nil
}
