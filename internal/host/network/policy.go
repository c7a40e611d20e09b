package network

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"torpor/internal/sandbox"
)

const (
	maxEntries   = 500 // in each of Allow and Deny
	maxDomainLen = 253
)

// The last label starts with a letter, so that a mistyped address is not taken for a name.
var domainPattern = regexp.MustCompile(`^(\*\.)?([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9-]{0,62}$`)

// policy is a parsed sandbox.Egress. The zero policy allows everything.
type policy struct {
	denied addressSet
	// domains are allowed names. The addresses that they resolve to are open even if denied covers them.
	domains []string
	// offline says that all is denied but what is listed, and so are queries for other names.
	offline bool
}

// Validate reports whether the rules can be enforced.
func Validate(egress sandbox.Egress) error {
	_, err := parsePolicy(egress)
	return err
}

func parsePolicy(egress sandbox.Egress) (policy, error) {
	if len(egress.Allow) > maxEntries || len(egress.Deny) > maxEntries {
		return policy{}, sandbox.Errorf(sandbox.Invalid,
			"too many outbound rules: allow and deny take at most %d each; use ranges or *.domain", maxEntries)
	}
	var allow, deny []netip.Prefix
	var domains []string
	for _, entry := range egress.Deny {
		prefix, ok := parseRange(entry)
		if !ok {
			return policy{}, sandbox.Errorf(sandbox.Invalid,
				"cannot deny %.80q: give an address or a range like 203.0.113.0/24; to filter by domain, deny 0.0.0.0/0 and allow the domains", entry)
		}
		deny = append(deny, prefix)
	}
	for _, entry := range egress.Allow {
		prefix, isRange := parseRange(entry)
		switch domain := canonicalName(entry); {
		case isRange && prefix.Addr().Is4():
			allow = append(allow, prefix)
		case isRange:
			return policy{}, sandbox.Errorf(sandbox.Invalid, "cannot allow %.80q: sandboxes have no IPv6; give an IPv4 address or a domain", entry)
		case len(domain) <= maxDomainLen && domainPattern.MatchString(domain):
			domains = append(domains, domain)
		default:
			return policy{}, sandbox.Errorf(sandbox.Invalid,
				"cannot allow %.80q: give an address, a range, a domain or *.domain, with no scheme, port or path", entry)
		}
	}
	denied := setOf(deny...)
	if egress.NoInternet {
		denied = everything
	}
	p := policy{denied: denied.minus(setOf(allow...))}
	if len(p.denied) > 0 {
		p.domains, p.offline = domains, slices.Equal(denied, everything)
	}
	return p, nil
}

func (p policy) isDefault() bool { return len(p.denied) == 0 }

// match returns the entry of domains that covers a canonical name, or "".
// *.example.com covers names at any depth beneath example.com, but not example.com itself.
func (p policy) match(name string) string {
	// A dot that is escaped lies within a label, and must not pass for the start of a domain.
	if strings.Contains(name, `\`) {
		return ""
	}
	for _, domain := range p.domains {
		if suffix, wild := strings.CutPrefix(domain, "*"); name == domain || wild && strings.HasSuffix(name, suffix) {
			return domain
		}
	}
	return ""
}

func canonicalName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }
