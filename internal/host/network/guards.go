package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"torpor/internal/sandbox"
)

var (
	// privateRanges are closed unless the operator opens them. The last is where GKE puts Services.
	privateRanges = mustSet("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "198.18.0.0/15", "240.0.0.0/4", "34.118.224.0/20")
	// metadataRanges hold the credentials of cloud hosts: link-local addresses, and the few
	// that Alibaba, Azure and Oracle use instead. No wide range opens them by accident.
	metadataRanges = mustSet("169.254.0.0/16", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.0/24")
	// sealedRanges cannot be opened. They include other guests.
	sealedRanges = mustSet("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32", transitRange.String())
)

// guards decide what no sandbox reaches, whatever its own rules.
type guards struct {
	// internal is the operator's own network, and closed is the part of it that has not been opened.
	internal, closed addressSet
	// named is what the operator opened as single addresses.
	named addressSet
	// closedIPv6 binds only the server's requests, since guests have no IPv6.
	closedIPv6 []netip.Prefix
}

// newGuards lets the narrower entry win where the two lists overlap, and the guard win a tie.
func newGuards(allowPrivate, guard []string) (guards, error) {
	g := guards{internal: privateRanges, closed: privateRanges}
	type rule struct {
		netip.Prefix
		opens bool
	}
	var rules []rule
	for _, entry := range allowPrivate {
		prefix, ok := parseRange(entry)
		if !ok || !prefix.Addr().Is4() {
			return g, sandbox.Errorf(sandbox.Invalid, "--allow-private %q is not an IPv4 address or range: write it like 10.0.0.0/8", entry)
		}
		rules = append(rules, rule{prefix, true})
	}
	for _, entry := range guard {
		prefix, ok := parseRange(entry)
		if !ok || prefix.Addr().Is4In6() {
			return g, sandbox.Errorf(sandbox.Invalid, "--guard %q is not an address or range: write it like 203.0.113.0/24", entry)
		}
		rules = append(rules, rule{prefix, false})
	}
	slices.SortStableFunc(rules, func(a, b rule) int { return a.Bits() - b.Bits() })
	for _, r := range rules {
		switch set := setOf(r.Prefix); {
		case r.Addr().Is6():
			g.closedIPv6 = append(g.closedIPv6, r.Prefix)
		case !r.opens:
			g.internal, g.closed, g.named = g.internal.union(set), g.closed.union(set), g.named.minus(set)
		case r.IsSingleIP():
			g.closed, g.named = g.closed.minus(set), g.named.union(set)
		default:
			g.closed = g.closed.minus(set)
		}
	}
	g.named = g.named.minus(sealedRanges)
	return g, nil
}

// isInternal reports whether an address that guests may reach lies within the operator's own network.
func (g guards) isInternal(address netip.Addr) bool {
	return g.internal.has(address) || g.named.has(address)
}

// current returns the guarded addresses. The host's firewall guards the host's own too, but
// another program may flush that.
func (g guards) current() (addressSet, error) {
	// Unlike the standard library, this does not list every device too.
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	for try := 1; try < 5 && errors.Is(err, netlink.ErrDumpInterrupted); try++ {
		addresses, err = netlink.AddrList(nil, netlink.FAMILY_V4)
	}
	if err != nil {
		return nil, fmt.Errorf("list host addresses: %w", err)
	}
	var own []netip.Prefix
	for _, entry := range addresses {
		if address, ok := netip.AddrFromSlice(entry.IP.To4()); ok {
			own = append(own, single(address))
		}
	}
	sensitive := metadataRanges.union(setOf(own...)).minus(g.named)
	return g.closed.union(sensitive).union(sealedRanges), nil
}
