package proxy

import (
	"cmp"
	"crypto/x509"
	"maps"
	"math"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"torpor/internal/sandbox"
)

// Limits on one sandbox's rules. Those on headers and the SOCKS proxy are E2B's, or higher.
const (
	maxGrants        = 64
	maxGrantHosts    = 32
	maxRewritePorts  = 16
	maxHeaderDomains = 100
	maxDomainHeaders = 20
	maxHeaderName    = 64
	maxHeaderValue   = 2048
	maxCredential    = 255
	maxAuthority     = 8192

	httpsPort    = 443
	maxDomainLen = 253
)

// The last label starts with a letter, so that a mistyped address is not taken for a name.
var namePattern = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9-]{0,62}$`)

// ParseName returns a host's name in lower case and without a final dot, or nothing if it is not a name.
func ParseName(text string) (name string, ok bool) {
	name = strings.ToLower(strings.TrimSuffix(text, "."))
	if len(name) > maxDomainLen || !namePattern.MatchString(name) {
		return "", false
	}
	return name, true
}

// Domain is a name, or *.name, which covers the names at any depth beneath that one but not itself.
type Domain string

// ParseDomain is ParseName for a Domain.
func ParseDomain(text string) (_ Domain, ok bool) {
	rest, wild := strings.CutPrefix(strings.TrimSpace(text), "*.")
	name, ok := ParseName(rest)
	if wild {
		name = "*." + name
	}
	return Domain(name), ok
}

// Covers takes a name from ParseName.
func (d Domain) Covers(name string) bool {
	suffix, wild := strings.CutPrefix(string(d), "*")
	return name == string(d) || wild && strings.HasSuffix(name, suffix)
}

// Rewrites are the parsed rules that change a sandbox's HTTPS requests.
type Rewrites struct {
	grants []grant
	// headers has exact names first, and then wildcards from the longest, since only the best match applies.
	headers []headerRule
	// Ports are those of all the rules.
	Ports []uint16
}

// grant is a SecretGrant for one of its hosts.
type grant struct {
	sandbox.SecretGrant
	domain Domain
	port   uint16
}

type headerRule struct {
	domain Domain
	sealed map[string]string
}

// ParseRewrites reads the rules of a record, or of a request.
func ParseRewrites(egress sandbox.Egress) (*Rewrites, error) {
	r := &Rewrites{}
	for _, granted := range egress.Secrets {
		for _, host := range granted.Hosts {
			text, digits, hasPort := strings.Cut(strings.TrimSpace(host), ":")
			port, err := strconv.ParseUint(digits, 10, 16)
			if !hasPort {
				port, err = httpsPort, nil
			}
			domain, ok := ParseDomain(text)
			if !ok || err != nil || port == 0 {
				return nil, sandbox.Errorf(sandbox.Invalid,
					"a secret cannot go to %.80q: give a domain or *.domain, and a port if it is not 443, with no scheme or path", host)
			}
			r.grants, r.Ports = append(r.grants, grant{granted, domain, uint16(port)}), append(r.Ports, uint16(port))
		}
	}
	for text, sealed := range egress.Headers {
		domain, ok := ParseDomain(text)
		if !ok || slices.ContainsFunc(r.headers, func(rule headerRule) bool { return rule.domain == domain }) {
			return nil, sandbox.Errorf(sandbox.Invalid, "the rule for %.80q needs a domain or *.domain that no other rule has", text)
		}
		r.headers, r.Ports = append(r.headers, headerRule{domain, sealed}), append(r.Ports, httpsPort)
	}
	rank := func(rule headerRule) int {
		if rule.domain[0] == '*' {
			return len(rule.domain)
		}
		return math.MaxInt
	}
	slices.SortFunc(r.headers, func(a, b headerRule) int { return cmp.Compare(rank(b), rank(a)) })
	r.Ports = slices.Compact(slices.Sorted(slices.Values(r.Ports)))
	if len(r.Ports) > maxRewritePorts {
		return nil, sandbox.Errorf(sandbox.Invalid, "a sandbox's secrets may go to at most %d different ports", maxRewritePorts)
	}
	return r, nil
}

func (r *Rewrites) hasPort(port uint16) bool { return slices.Contains(r.Ports, port) }

func (r *Rewrites) grantsFor(name string, port uint16) []grant {
	return slices.DeleteFunc(slices.Clone(r.grants), func(g grant) bool { return g.port != port || !g.domain.Covers(name) })
}

func (r *Rewrites) headersFor(name string, port uint16) map[string]string {
	for _, rule := range r.headers {
		if port == httpsPort && rule.domain.Covers(name) {
			return rule.sealed
		}
	}
	return nil
}

// covers reports whether the proxy must end the TLS of a connection.
func (r *Rewrites) covers(name string, port uint16) bool {
	return len(r.grantsFor(name, port))+len(r.headersFor(name, port)) > 0
}

// Validate checks what ParseRewrites does not, in rules that have not been sealed yet. Its errors quote no value.
func Validate(egress sandbox.Egress) error {
	if len(egress.Secrets) > maxGrants || len(egress.Headers) > maxHeaderDomains {
		return sandbox.Errorf(sandbox.Invalid, "a sandbox may have %d secrets, and rules for %d domains", maxGrants, maxHeaderDomains)
	}
	secretOf := map[string]string{}
	for _, granted := range egress.Secrets {
		name := sandbox.SecretName(granted.Secret)
		if err := cmp.Or(sandbox.ValidateVariable(granted.Variable, ""), sandbox.ValidateSecretName(name)); err != nil {
			return err
		}
		if len(granted.Hosts) == 0 || len(granted.Hosts) > maxGrantHosts {
			return sandbox.Errorf(sandbox.Invalid, "the secret in %s needs from 1 to %d hosts to go to", granted.Variable, maxGrantHosts)
		}
		if cmp.Or(secretOf[granted.Variable], name) != name {
			return sandbox.Errorf(sandbox.Invalid, "variable %s is given two secrets", granted.Variable)
		}
		secretOf[granted.Variable] = name
	}
	for domain, headers := range egress.Headers {
		if err := validateHeaders(headers); err != nil {
			return sandbox.Errorf(sandbox.Invalid, "the rule for %.80q: %v", domain, err)
		}
	}
	return validateSOCKS(egress.Proxy)
}

// framingHeaders say where a request goes and where it ends, so no rule may set them.
var framingHeaders = []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade"}

func validateHeaders(headers map[string]string) error {
	if len(headers) > maxDomainHeaders {
		return sandbox.Errorf(sandbox.Invalid, "it may set at most %d headers", maxDomainHeaders)
	}
	taken := slices.Clone(framingHeaders)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		switch value := headers[name]; {
		case len(name) > maxHeaderName || !httpguts.ValidHeaderFieldName(name):
			return sandbox.Errorf(sandbox.Invalid, "a header's name is an HTTP token of up to %d bytes", maxHeaderName)
		case slices.Contains(taken, http.CanonicalHeaderKey(name)):
			return sandbox.Errorf(sandbox.Invalid, "header %s is given twice, or is one that a rule cannot set", name)
		case len(value) > maxHeaderValue || !httpguts.ValidHeaderFieldValue(value):
			return sandbox.Errorf(sandbox.Invalid, "the value of header %s must be one line of up to %d bytes", name, maxHeaderValue)
		}
		if _, err := sandbox.FillPlaceholders(headers[name], func(sandbox.SecretRef) (string, error) { return "", nil }); err != nil {
			return err
		}
		taken = append(taken, http.CanonicalHeaderKey(name))
	}
	return nil
}

func validateSOCKS(proxy sandbox.SOCKSProxy) error {
	if proxy == (sandbox.SOCKSProxy{}) {
		return nil
	}
	host, digits, _ := net.SplitHostPort(proxy.Address)
	port, err := strconv.ParseUint(digits, 10, 16)
	var problem string
	switch _, isName := ParseName(host); {
	case err != nil || port == 0 || !isName && net.ParseIP(host).To4() == nil:
		problem = "its address is a domain or an IPv4 address, and a port, like proxy.example.com:1080"
	case max(len(proxy.Username), len(proxy.Password), len(proxy.ServerName)) > maxCredential || strings.ContainsRune(proxy.Password, 0):
		problem = "its username, password and serverName are each up to 255 bytes of text"
	case proxy.Password != "" && proxy.Username == "":
		problem = "a password needs a username"
	case !proxy.TLS && proxy.ServerName+proxy.Authority != "":
		problem = "serverName and caCert need TLS to be enabled"
	case len(proxy.Authority) > maxAuthority || proxy.Authority != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(proxy.Authority)):
		problem = "caCert is up to 8192 bytes of certificates in PEM"
	default:
		return nil
	}
	return sandbox.Errorf(sandbox.Invalid, "the egress proxy is not valid: %s", problem)
}
