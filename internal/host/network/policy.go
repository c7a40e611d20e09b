package network

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"torpor/internal/host/proxy"
	"torpor/internal/sandbox"
)

const (
	maxEntries = 500 // in each of Allow and Deny
	// maxPorted is lower because every packet is held against each such entry in turn.
	maxPorted = 100
)

// portRange includes both ends. The zero range stands for every port and protocol.
type portRange struct{ first, last uint16 }

func (r portRange) isAll() bool { return r == portRange{} }

func (r portRange) has(port uint16) bool { return r.isAll() || r.first <= port && port <= r.last }

type portedRange struct {
	prefix netip.Prefix
	ports  portRange
}

func (r portedRange) has(address netip.AddrPort) bool {
	return r.prefix.Contains(address.Addr()) && r.ports.has(address.Port())
}

type portedDomain struct {
	proxy.Domain
	ports portRange
}

// policy is a parsed sandbox.Egress.
type policy struct {
	allowed, denied           addressSet
	allowedPorts, deniedPorts []portedRange
	// domains are allowed names. They are open even at an address that is denied.
	domains []portedDomain
	// offline says that all is denied but what is listed, and so are queries for other names.
	offline bool

	rewrites *proxy.Rewrites
	socks    sandbox.SOCKSProxy
	// divertsAll sends all TCP to the proxy, because it must leave through another.
	divertsAll bool
}

// openPolicy allows everything.
var openPolicy = &policy{rewrites: &proxy.Rewrites{}}

// Validate reports whether the rules of a request can be enforced.
func Validate(egress sandbox.Egress) error {
	_, err := parsePolicy(egress)
	return cmp.Or(proxy.Validate(egress), err)
}

func parsePolicy(egress sandbox.Egress) (p *policy, err error) {
	p = &policy{socks: egress.Proxy, divertsAll: egress.Proxy.Address != ""}
	if p.rewrites, err = proxy.ParseRewrites(egress); err != nil {
		return nil, err
	}
	if len(egress.Allow) > maxEntries || len(egress.Deny) > maxEntries {
		return nil, sandbox.Errorf(sandbox.Invalid, "too many outbound rules: allow and deny take at most %d each; use ranges or *.domain", maxEntries)
	}
	if err := cmp.Or(p.parseDeny(egress.Deny), p.parseAllow(egress.Allow)); err != nil {
		return nil, err
	}
	if len(p.allowedPorts)+len(p.deniedPorts)+len(p.domainPorts()) > maxPorted {
		return nil, sandbox.Errorf(sandbox.Invalid, "too many outbound rules with ports: the limit is %d; use ranges", maxPorted)
	}
	if egress.NoInternet {
		p.denied = everything
	}
	p.offline = slices.Equal(p.denied, everything)
	if !p.deniesAny() {
		p.allowed, p.allowedPorts, p.domains = nil, nil, nil
	}
	return p, nil
}

func (p *policy) parseDeny(entries []string) error {
	var whole []netip.Prefix
	for _, entry := range entries {
		host, ports := cutPorts(entry)
		switch prefix, ok := parseRange(host); {
		case !ok:
			return sandbox.Errorf(sandbox.Invalid, "cannot deny %.80q: give an address or a range like 203.0.113.0/24 or 0.0.0.0/0:25; "+
				"to filter by domain, deny 0.0.0.0/0 and allow the domains", entry)
		case ports.isAll():
			whole = append(whole, prefix)
		default:
			p.deniedPorts = append(p.deniedPorts, portedRange{prefix.Masked(), ports})
		}
	}
	p.denied = setOf(whole...)
	return nil
}

func (p *policy) parseAllow(entries []string) error {
	var whole []netip.Prefix
	for _, entry := range entries {
		host, ports := cutPorts(entry)
		prefix, isRange := parseRange(host)
		switch domain, isDomain := proxy.ParseDomain(host); {
		case isRange && !prefix.Addr().Is4():
			return sandbox.Errorf(sandbox.Invalid, "cannot allow %.80q: sandboxes have no IPv6; give an IPv4 address or a domain", entry)
		case isRange && ports.isAll():
			whole = append(whole, prefix)
		case isRange:
			p.allowedPorts = append(p.allowedPorts, portedRange{prefix.Masked(), ports})
		case isDomain:
			p.domains = append(p.domains, portedDomain{domain, ports})
		default:
			return sandbox.Errorf(sandbox.Invalid, "cannot allow %.80q: give an address, a range, a domain or *.domain, "+
				"and perhaps ports like :443 or :8000-8100, with no scheme or path", entry)
		}
	}
	p.allowed = setOf(whole...)
	return nil
}

// cutPorts returns the entry whole if it does not end in valid ports, as an IPv6 address does not.
func cutPorts(entry string) (host string, _ portRange) {
	entry = strings.TrimSpace(entry)
	host, text, _ := strings.Cut(entry, ":")
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || last < first {
		return entry, portRange{}
	}
	return host, portRange{uint16(first), uint16(last)}
}

func (p *policy) deniesAny() bool { return len(p.denied)+len(p.deniedPorts) > 0 }

func (p *policy) needsProxy() bool { return p.divertsAll || len(p.rewrites.Ports)+len(p.domains) > 0 }

func (p *policy) isOpen() bool { return !p.deniesAny() && !p.needsProxy() }

// allowsAddress is the rule that judge.go writes for the kernel.
func (p *policy) allowsAddress(address netip.AddrPort) bool {
	listed := func(set addressSet, ported []portedRange) bool {
		return set.has(address.Addr()) || slices.ContainsFunc(ported, func(r portedRange) bool { return r.has(address) })
	}
	return listed(p.allowed, p.allowedPorts) || !listed(p.denied, p.deniedPorts)
}

func (p *policy) allowsName(name string, port uint16) bool {
	return slices.ContainsFunc(p.domains, func(d portedDomain) bool { return d.Covers(name) && d.ports.has(port) })
}

// opening says how far the allowed domains open the addresses of a name.
func (p *policy) opening(name string) (widest opening) {
	for _, domain := range p.domains {
		if domain.Covers(name) && domain.ports.isAll() {
			return wholly
		} else if domain.Covers(name) {
			widest = atSomePorts
		}
	}
	return widest
}

// domainPorts returns each range of ports that a domain is allowed at, once.
func (p *policy) domainPorts() (ranges []portRange) {
	for _, domain := range p.domains {
		if !domain.ports.isAll() && !slices.Contains(ranges, domain.ports) {
			ranges = append(ranges, domain.ports)
		}
	}
	return ranges
}
