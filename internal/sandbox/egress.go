package sandbox

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// Egress holds a sandbox's outbound rules. Allow beats Deny and NoInternet; nothing here lifts
// the server's own guards.
type Egress struct {
	NoInternet bool `json:"noInternet,omitempty"`
	// Allow takes addresses, ranges, domains and *.domain, each with an optional port or range of ports.
	Allow []string `json:"allow,omitempty"`
	// Deny takes addresses and ranges, likewise.
	Deny []string `json:"deny,omitempty"`

	// Secrets and Headers change HTTPS requests on their way out. They open nothing that the fields above close.
	Secrets []SecretGrant `json:"secrets,omitempty"`
	// Headers are E2B's rules: by domain, the headers to set. Their values are sealed in a record.
	Headers map[string]map[string]string `json:"headers,omitempty"`
	// Proxy carries all of the sandbox's TCP, if it has an address.
	Proxy SOCKSProxy `json:"proxy,omitzero"`

	// TrustAhead has the guest trust Torpor's authority although it has no secret, for the sake of its copies.
	TrustAhead bool `json:"trustAhead,omitempty"`
}

// SecretGrant lets a sandbox use a secret that it never sees.
type SecretGrant struct {
	// Variable holds the Placeholder in the guest.
	Variable string `json:"variable"`
	Secret   string `json:"secret"`
	// Hosts are the domains and *.domains that get the value in the placeholder's place, each with an optional port.
	Hosts []string `json:"hosts"`
}

// Placeholder is the same in every sandbox, so that a process in a copy can go on using it. A secret's name
// has no dot, so no placeholder is part of another. Memory images hold it, which makes it a stored format.
func (g SecretGrant) Placeholder() string {
	return "torpor.secret." + SecretName(g.Secret) + ".placeholder"
}

// SecretName returns a secret's name as it is stored.
func SecretName(typed string) string { return strings.ToLower(strings.TrimSpace(typed)) }

// SOCKSProxy is E2B's egressProxy.
type SOCKSProxy struct {
	Address  string `json:"address"`
	Username string `json:"username,omitempty"`
	// Password is sealed in a record.
	Password string `json:"password,omitempty"`
	TLS      bool   `json:"tls,omitempty"`
	// ServerName defaults to the address's host, and Authority, which is PEM, to the system's roots.
	ServerName string `json:"serverName,omitempty"`
	Authority  string `json:"authority,omitempty"`
}

// Rewrites reports whether any of the sandbox's requests are changed on their way out.
func (e Egress) Rewrites() bool { return len(e.Secrets)+len(e.Headers) > 0 }

// Clone returns a copy that shares no map or slice with e.
func (e Egress) Clone() Egress {
	e.Allow, e.Deny, e.Secrets, e.Headers = slices.Clone(e.Allow), slices.Clone(e.Deny), slices.Clone(e.Secrets), maps.Clone(e.Headers)
	for i, grant := range e.Secrets {
		e.Secrets[i].Hosts = slices.Clone(grant.Hosts)
	}
	for domain, headers := range e.Headers {
		e.Headers[domain] = maps.Clone(headers)
	}
	return e
}

// Sealed returns a copy of the record in which seal has replaced each value that may be a credential.
func (s Sandbox) Sealed(seal func(string) string) Sandbox {
	s = s.Clone()
	SealValues(s.Env, seal)
	for _, headers := range s.Egress.Headers {
		SealValues(headers, seal)
	}
	s.Egress.Proxy.Password = seal(s.Egress.Proxy.Password)
	return s
}

// SealValues replaces the values of a map in place.
func SealValues(values map[string]string, seal func(string) string) {
	for name, value := range values {
		values[name] = seal(value)
	}
}

// Attempt says when and where a sandbox tried to connect.
type Attempt struct {
	// Time is whole seconds.
	Time time.Time
	// Protocol is tcp, udp, icmp, the number of another, or dns for a name that was refused. It is empty,
	// with the next three, for attempts that came too fast to be listed.
	Protocol string
	// Name is the domain that led to Address, if one is known.
	Name    string
	Address string
	Port    int
	Refused bool
}

// Connection is one line of the record of where a sandbox went. Equal attempts share a line.
type Connection struct {
	SandboxID, Team string
	// Seq orders one sandbox's stored lines.
	Seq int64
	Attempt
	// Count is the number of attempts.
	Count          int64
	Sent, Received int64
	// Secrets are the names of those that were used.
	Secrets []string
}

// Add counts another part of the same line.
func (c *Connection) Add(part Connection) {
	c.Count, c.Sent, c.Received = c.Count+part.Count, c.Sent+part.Sent, c.Received+part.Received
	c.Secrets = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Secrets, part.Secrets))))
}
