package e2b

import (
	"context"
	"strings"

	"torpor/internal/host/network"
	"torpor/internal/sandbox"
)

type egressRequest struct {
	AllowOut    []string                 `json:"allowOut"`
	DenyOut     []string                 `json:"denyOut"`
	DNSServers  []string                 `json:"dnsServers"`
	Rules       map[string][]networkRule `json:"rules"`
	EgressProxy *egressProxy             `json:"egressProxy"`
}

type networkRule struct {
	Transform struct {
		Headers map[string]string `json:"headers"`
	} `json:"transform"`
}

type egressProxy struct {
	Address  string `json:"address"`
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	TLS      struct {
		Enabled    bool   `json:"enabled"`
		ServerName string `json:"serverName,omitempty"`
		CACert     string `json:"caCert,omitempty"`
	} `json:"tls,omitzero"`
}

// egress converts the outbound rules. Their addresses and domains are checked later, by the code that enforces
// them.
func (body egressRequest) egress(allowInternet *bool) (sandbox.Egress, error) {
	egress := sandbox.Egress{NoInternet: isFalse(allowInternet), Allow: body.AllowOut, Deny: body.DenyOut, Headers: map[string]map[string]string{}}
	if body.DNSServers != nil {
		return egress, unsupported("network.dnsServers", "sandboxes use Torpor's own resolver")
	}
	for typed, rules := range body.Rules {
		domain := strings.ToLower(typed)
		if _, repeated := egress.Headers[domain]; repeated || len(rules) > 1 {
			return egress, sandbox.Errorf(sandbox.Invalid, "network.rules takes one rule for each domain, and %.80q has more", domain)
		}
		// A domain may be listed only so that allowOut can refer to it.
		egress.Headers[domain] = map[string]string{}
		if len(rules) == 1 && rules[0].Transform.Headers != nil {
			egress.Headers[domain] = rules[0].Transform.Headers
		}
	}
	if p := body.EgressProxy; p != nil {
		if p.Address == "" {
			return egress, sandbox.Errorf(sandbox.Invalid, "network.egressProxy needs an address, like proxy.example.com:1080")
		}
		egress.Proxy = sandbox.SOCKSProxy{
			Address: p.Address, Username: p.Username, Password: p.Password, TLS: p.TLS.Enabled, ServerName: p.TLS.ServerName, Authority: p.TLS.CACert,
		}
	}
	return egress, nil
}

// checkEgress refuses a proxy that the sandbox could never reach.
func (h *Handler) checkEgress(ctx context.Context, egress sandbox.Egress) error {
	if err := network.Validate(egress); err != nil {
		return err
	}
	return h.Network.CheckProxy(ctx, egress)
}

// rulesOf returns the rules as they were given, but for the headers that hold a randomized placeholder. A
// read-only key gets no header at all, since one may be a credential in clear.
func (h *Handler) rulesOf(ctx context.Context, egress sandbox.Egress) map[string][]networkRule {
	rules := map[string][]networkRule{}
	for domain, sealed := range egress.Headers {
		var rule networkRule
		rule.Transform.Headers, _ = h.Sealing.OpenAll(sealed)
		for name, value := range rule.Transform.Headers {
			if sandbox.HasRandomPlaceholder(value) || sandbox.ActorOf(ctx).Role == sandbox.RoleReadOnly {
				delete(rule.Transform.Headers, name)
			}
		}
		rules[domain] = []networkRule{}
		if len(sealed) > 0 {
			rules[domain] = append(rules[domain], rule)
		}
	}
	return rules
}

// proxyOf leaves out the password and the certificate, as E2B does.
func proxyOf(p sandbox.SOCKSProxy) *egressProxy {
	if p.Address == "" {
		return nil
	}
	view := &egressProxy{Address: p.Address, Username: p.Username}
	view.TLS.Enabled, view.TLS.ServerName = p.TLS, p.ServerName
	return view
}
