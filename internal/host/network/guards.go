package network

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"

	"torpor/internal/sandbox"
)

var (
	// privateRanges are closed unless the operator opens them.
	privateRanges = mustSet("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "198.18.0.0/15", "240.0.0.0/4")
	// metadataRanges hold the credentials of cloud hosts: link-local addresses, and the few
	// that Alibaba, Azure and Oracle use instead. No wide range opens them by accident.
	metadataRanges = mustSet("169.254.0.0/16", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.0/24")
	// sealedRanges cannot be opened. They include other guests.
	sealedRanges = mustSet("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32", transitRange.String())
)

// guards decide what no sandbox reaches, whatever its own rules.
type guards struct {
	opened addressSet
	// named is the part of opened that the operator gave as single addresses.
	named addressSet
}

func newGuards(allowPrivate []string) (guards, error) {
	var g guards
	for _, entry := range allowPrivate {
		prefix, ok := parseRange(entry)
		if !ok || !prefix.Addr().Is4() {
			return g, sandbox.Errorf(sandbox.Invalid, "--allow-private %q is not an IPv4 address or range: write it like 10.0.0.0/8", entry)
		}
		g.opened = g.opened.union(setOf(prefix))
		if prefix.IsSingleIP() {
			g.named = g.named.union(setOf(prefix))
		}
	}
	g.named = g.named.minus(sealedRanges)
	return g, nil
}

// isInternal reports whether an address that guests may reach lies within the operator's own network.
func (g guards) isInternal(address netip.Addr) bool {
	return privateRanges.has(address) || g.named.has(address)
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
	return privateRanges.minus(g.opened).union(sensitive).union(sealedRanges), nil
}
