package network

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"

	"torpor/internal/sandbox"
)

const (
	dnsPort         = 53
	dnsPayloadBytes = 1232
	exchangeTimeout = 2 * time.Second
	resolvConf      = "/etc/resolv.conf"
)

// upstream asks the host's resolvers from the host's own namespace, where those on loopback answer too.
type upstream struct {
	fixed []string

	mu     sync.Mutex
	hosts  []string
	readAt time.Time
}

func newUpstream(resolvers []string) (*upstream, error) {
	u := &upstream{}
	for _, entry := range resolvers {
		server, err := netip.ParseAddrPort(entry)
		if err != nil {
			address, err := netip.ParseAddr(entry)
			if err != nil {
				return nil, sandbox.Errorf(sandbox.Invalid, "--dns %q is not an address: write it like 192.0.2.53 or 192.0.2.53:5353", entry)
			}
			server = netip.AddrPortFrom(address, dnsPort)
		}
		u.fixed = append(u.fixed, server.String())
	}
	return u, nil
}

func (u *upstream) servers() []string {
	if len(u.fixed) > 0 {
		return u.fixed
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.readAt) > checkInterval {
		u.hosts, u.readAt = nil, time.Now()
		names := []string{"127.0.0.1"} // as in the C library
		if config, err := dns.ClientConfigFromFile(resolvConf); err == nil && len(config.Servers) > 0 {
			names = config.Servers
		}
		for _, name := range names {
			u.hosts = append(u.hosts, net.JoinHostPort(name, "53"))
		}
	}
	return u.hosts
}

// ask makes a query of its own, so that nothing of a guest's leaves but the question.
func (u *upstream) ask(ctx context.Context, name string, kind uint16) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(name, kind).SetEdns0(dnsPayloadBytes, false)
	var failures error
	for _, server := range u.servers() {
		reply, err := exchange(ctx, "udp", query, server)
		if err == nil && reply.Truncated {
			reply, err = exchange(ctx, "tcp", query, server)
		}
		if err == nil && reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
			err = errors.New(dns.RcodeToString[reply.Rcode])
		}
		if err == nil {
			return reply, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, failures
}

func exchange(ctx context.Context, network string, query *dns.Msg, server string) (*dns.Msg, error) {
	client := dns.Client{Net: network, Timeout: exchangeTimeout}
	conn, err := client.DialContext(ctx, server)
	if err != nil {
		return nil, err
	}
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	return reply, err
}
