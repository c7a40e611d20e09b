package network

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"torpor/internal/base/wait"
	"torpor/internal/host/proxy"
	"torpor/internal/sandbox"
)

// Limits on one guest's use of the resolver.
const (
	maxQueriesInFlight = 64
	maxDNSConnections  = 8
	queriesPerSecond   = 250
	maxAnswerAddresses = 64
	dnsIdleTimeout     = 10 * time.Second
)

// resolver answers one guest's DNS queries at the gateway's address.
type resolver struct {
	link      *Link
	packets   *net.UDPConn
	listener  *net.TCPListener
	limiter   *rate.Limiter
	forwarded atomic.Uint64
	running   sync.WaitGroup
}

// startResolver must be called inside the link's router.
func startResolver(link *Link) (*resolver, error) {
	address := netip.AddrPortFrom(gatewayAddress, dnsPort)
	packets, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, errors.Join(err, packets.Close())
	}
	r := &resolver{link: link, packets: packets, listener: listener, limiter: rate.NewLimiter(queriesPerSecond, dnsPacketBurst)}
	r.running.Go(r.servePackets)
	r.running.Go(r.serveConnections)
	return r, nil
}

// stop ends the resolver. Call it only after link.alive has ended.
func (r *resolver) stop() {
	_, _ = r.packets.Close(), r.listener.Close()
	r.running.Wait()
}

func (r *resolver) servePackets() {
	slots := make(chan struct{}, maxQueriesInFlight)
	buffer := make([]byte, dnsPayloadBytes)
	for r.link.alive.Err() == nil {
		n, client, err := r.packets.ReadFromUDPAddrPort(buffer)
		query := new(dns.Msg)
		if err != nil || query.Unpack(buffer[:n]) != nil {
			continue
		}
		slots <- struct{}{} // the rest wait in the socket, or overflow it
		r.running.Go(func() {
			defer func() { <-slots }()
			size := dns.MinMsgSize
			if options := query.IsEdns0(); options != nil {
				size = min(int(options.UDPSize()), dnsPayloadBytes)
			}
			reply := r.answer(query)
			reply.Truncate(size)
			if packet, err := reply.Pack(); err == nil {
				_, _ = r.packets.WriteToUDPAddrPort(packet, client)
			}
		})
	}
}

func (r *resolver) serveConnections() {
	slots := make(chan struct{}, maxDNSConnections)
	for {
		slots <- struct{}{}
		conn, err := r.listener.Accept()
		if err != nil {
			if <-slots; wait.For(r.link.alive, time.Second) {
				continue
			}
			return
		}
		r.running.Go(func() {
			defer func() { <-slots }()
			r.serveConnection(&dns.Conn{Conn: conn})
		})
	}
}

func (r *resolver) serveConnection(conn *dns.Conn) {
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(r.link.alive, hangUp)()
	for conn.SetDeadline(time.Now().Add(dnsIdleTimeout)) == nil {
		query, err := conn.ReadMsg()
		if err != nil || conn.WriteMsg(r.answer(query)) != nil {
			return
		}
	}
}

func (r *resolver) answer(query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable, reply.Compress = true, true
	if r.limiter.Wait(r.link.alive) != nil || query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		reply.Rcode = dns.RcodeRefused
		return reply
	}
	switch question := query.Question[0]; {
	case question.Qclass != dns.ClassINET, question.Qtype == dns.TypeAXFR, question.Qtype == dns.TypeIXFR:
		reply.Rcode = dns.RcodeRefused
	case !r.mayAsk(question.Name):
		reply.Rcode = dns.RcodeNameError // unlike a refusal, this is not retried
		if name, ok := proxy.ParseName(question.Name); ok && question.Qtype == dns.TypeA {
			r.link.journal.Record(sandbox.Attempt{Time: time.Now(), Protocol: "dns", Name: name, Refused: true})
		}
	case question.Qtype == dns.TypeAAAA:
		// Guests have no IPv6, and an empty answer saves them the attempt.
	default:
		r.forwarded.Add(1)
		if found, err := r.resolve(question.Name, question.Qtype); err != nil {
			reply.Rcode = dns.RcodeServerFailure
		} else {
			reply.Rcode, reply.Answer, reply.Ns = found.Rcode, found.Answer, found.Ns
		}
	}
	return reply
}

// mayAsk keeps a sandbox that has no internet from sending data out in the names that it looks up.
func (r *resolver) mayAsk(question string) bool {
	name, _ := proxy.ParseName(question)
	p := r.link.policy.Load()
	return !p.offline || p.opening(name) != notAtAll
}

// resolve opens the addresses of an allowed name before the guest learns them.
func (r *resolver) resolve(question string, kind uint16) (*dns.Msg, error) {
	reply, err := r.link.host.upstream.ask(r.link.alive, question, kind)
	name, ok := proxy.ParseName(question)
	if err != nil || !ok {
		return reply, err
	}
	return reply, r.link.withRules(func(rules *rules) error { return rules.noteAnswer(name, addressesIn(reply)) })
}

func addressesIn(reply *dns.Msg) (addresses []netip.Addr) {
	for _, record := range reply.Answer {
		if a, ok := record.(*dns.A); ok && len(addresses) < maxAnswerAddresses {
			if address, ok := netip.AddrFromSlice(a.A.To4()); ok {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

// prime looks up the allowed names, for a guest that remembers their addresses from an earlier link.
func (r *resolver) prime(policy *policy) {
	if len(policy.domains) == 0 {
		return
	}
	go func() {
		for _, domain := range policy.domains {
			if name := string(domain.Domain); !strings.HasPrefix(name, "*") && r.limiter.Wait(r.link.alive) == nil && r.mayAsk(name) {
				_, _ = r.resolve(dns.Fqdn(name), dns.TypeA) // the guest's own query will report a failure
			}
		}
	}()
}
