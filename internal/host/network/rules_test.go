package network

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
	"torpor/test/mocknet"
)

func TestGuards(t *testing.T) {
	host := openHost(t, Options{})
	g := acquire(t, host, sandbox.Egress{Allow: []string{"0.0.0.0/0", mocknet.Private}})
	g.reaches(mocknet.Public)
	g.misses(mocknet.Private, mocknet.Private2, mocknet.Metadata, mocknet.Host)

	other := acquire(t, host, sandbox.Egress{})
	other.listen("7")
	if _, err := g.dial("tcp", other.address.String()+":7", silence); err == nil {
		t.Error("one guest reached another")
	}
	check(t, g.run(func() error {
		device, err := netlink.LinkByName(guestDevice)
		check(t, err)
		if addresses, _ := netlink.AddrList(device, netlink.FAMILY_V6); len(addresses) > 0 {
			t.Errorf("the guest has IPv6 addresses: %v", addresses)
		}
		return nil
	}))
}

func TestSpoofedPacketsGoNowhere(t *testing.T) {
	g := acquire(t, openHost(t, Options{}), sandbox.Egress{})
	check(t, g.run(func() error {
		device, _ := netlink.LinkByName(guestDevice)
		address, _ := netlink.ParseAddr(mocknet.Public3 + "/32")
		if err := netlink.AddrAdd(device, address); err != nil {
			return err
		}
		conn, err := net.DialUDP("udp4", &net.UDPAddr{IP: address.IP}, &net.UDPAddr{IP: net.ParseIP(mocknet.Public), Port: 7})
		if err != nil {
			return err
		}
		_ = echo(conn, silence)
		return conn.Close()
	}))
	if n, _ := g.Packets(); n != 0 {
		t.Errorf("%d packets crossed the uplink", n)
	}
}

func TestAllowPrivate(t *testing.T) {
	wide := acquire(t, openHost(t, Options{AllowPrivate: []string{"10.0.0.0/8", "169.254.0.0/16", "192.0.2.0/24"}}), sandbox.Egress{})
	wide.reaches(mocknet.Private)
	wide.misses(mocknet.Private2, mocknet.Metadata, mocknet.Host)
	check(t, wide.SetEgress(sandbox.Egress{NoInternet: true}))
	wide.misses(mocknet.Private)

	named := acquire(t, openHost(t, Options{AllowPrivate: []string{mocknet.Host, mocknet.Metadata + "/32"}}), sandbox.Egress{})
	named.reaches(mocknet.Host, mocknet.Metadata)
	named.misses(mocknet.Private)
}

func TestAPublicRangeCanBeGuarded(t *testing.T) {
	g := acquire(t, openHost(t, Options{Guard: []string{"203.0.113.0/24"}, AllowPrivate: []string{mocknet.Public2}}), sandbox.Egress{})
	g.reaches(mocknet.Public2, mocknet.Public3)
	g.misses(mocknet.Public)
}

func TestEitherSideGuardsTheHost(t *testing.T) {
	host := openHost(t, Options{})
	g := acquire(t, host, sandbox.Egress{})
	conn := new(nftables.Conn)
	conn.FlushRuleset()
	check(t, conn.Flush())
	g.misses(mocknet.Host)
	eventually(t, "the host's table is back", func() bool { return g.try("tcp", mocknet.Public, silence) == nil })

	host.stop() // or it would put the link's guards back
	host.background.Wait()
	check(t, g.setGuarded(nil))
	g.reaches(mocknet.Private)
	g.misses(mocknet.Host)
}

func TestForwardChainThatDropsByDefault(t *testing.T) {
	conn, policy := new(nftables.Conn), nftables.ChainPolicyDrop
	filter := conn.AddTable(&nftables.Table{Name: "filter", Family: nftables.TableFamilyIPv4})
	chain := conn.AddChain(&nftables.Chain{
		Table: filter, Name: "FORWARD", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter, Policy: &policy,
	})
	check(t, conn.Flush())
	t.Cleanup(func() {
		if rules, err := conn.GetRules(filter, chain); len(rules) > 0 || err != nil {
			t.Errorf("%d rules are left in the chain (%v)", len(rules), err)
		}
		conn.DelTable(filter)
		check(t, conn.Flush())
	})
	g := acquire(t, openHost(t, Options{}), sandbox.Egress{})
	g.reaches(mocknet.Public)
	g.misses(mocknet.Private, mocknet.Host)

	conn.FlushChain(chain)
	check(t, conn.Flush())
	eventually(t, "the way is open again", func() bool { return g.try("tcp", mocknet.Public, silence) == nil })
}

// rejectingChain makes a forward chain that accepts by default, drops one address by name, and ends by rejecting all.
func rejectingChain(t *testing.T, tableName string) (table, *nftables.Chain) {
	conn := new(nftables.Conn)
	foreign := newTable(conn, tableName)
	foreign.Family = nftables.TableFamilyINet
	conn.AddTable(foreign.Table)
	chain := foreign.chain("filter_FORWARD", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)
	foreign.rule(chain, destination.within(netip.MustParsePrefix(mocknet.Public2+"/32")), drop)
	foreign.rule(chain, clause{&expr.Counter{}, &expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED}})
	check(t, conn.Flush())
	t.Cleanup(func() {
		conn.DelTable(foreign.Table)
		check(t, conn.Flush())
	})
	return foreign, chain
}

func TestForwardChainThatEndsByRejecting(t *testing.T) {
	rejectingChain(t, "filter")
	g := acquire(t, openHost(t, Options{}), sandbox.Egress{})
	g.reaches(mocknet.Public)
	g.misses(mocknet.Public2)
	check(t, CheckFirewalld())
}

func TestFirewalldIsToldItsCure(t *testing.T) {
	foreign, chain := rejectingChain(t, firewalldTable)
	g := acquire(t, openHost(t, Options{}), sandbox.Egress{})
	g.misses(mocknet.Public)
	if err := CheckFirewalld(); err == nil || !strings.Contains(err.Error(), "--add-source="+transitRange.String()) {
		t.Errorf("CheckFirewalld() = %v", err)
	}
	conn := new(nftables.Conn)
	for _, match := range []clause{source.within(transitRange), isReply} {
		conn.InsertRule(&nftables.Rule{Table: foreign.Table, Chain: chain, Exprs: slices.Concat(match, accept)})
	}
	check(t, conn.Flush())
	check(t, CheckFirewalld())
	g.reaches(mocknet.Public)
}

func TestAddressRules(t *testing.T) {
	g := acquire(t, openHost(t, Options{}), sandbox.Egress{Deny: []string{"203.0.113.0/24", "::/0"}, Allow: []string{mocknet.Public2}})
	g.reaches(mocknet.Public2, mocknet.Public3)
	g.misses(mocknet.Public)
	if err := g.try("tcp", mocknet.Public, patience); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a denied connection gave %v, want a refusal", err)
	}

	many := sandbox.Egress{NoInternet: true, Allow: []string{mocknet.Public}}
	for i := range maxEntries - 1 {
		many.Allow = append(many.Allow, fmt.Sprintf("198.51.%d.%d", i/100, i%100*2))
	}
	check(t, g.SetEgress(many))
	g.reaches(mocknet.Public)
	g.misses(mocknet.Public2)
	check(t, g.SetEgress(sandbox.Egress{}))
	g.reaches(mocknet.Public, mocknet.Public2)
}

func TestDomainRules(t *testing.T) {
	egress := sandbox.Egress{Deny: []string{"0.0.0.0/0"}, Allow: []string{"*.One.test", "two.test", "private.test"}}
	g := acquire(t, openHost(t, Options{}), egress)
	g.misses(mocknet.Public)
	for name, want := range map[string]string{
		"a.b.ONE.test": mocknet.Public, "two.test": mocknet.Public2, "private.test": mocknet.Private,
		"secret.two.test": "NXDOMAIN", "secret.three.test": "NXDOMAIN", "secretone.test": "NXDOMAIN", `secret\.one.test`: "NXDOMAIN",
	} {
		if got := g.lookUp("udp", name); got != want {
			t.Errorf("%s = %s, want %s", name, got, want)
		}
		if want == "NXDOMAIN" && internet.Asked(name) {
			t.Errorf("%s leaked to the host's resolver", name)
		}
	}
	g.reaches(mocknet.Public, mocknet.Public2)
	g.misses(mocknet.Public3, mocknet.Private)

	check(t, g.SetEgress(sandbox.Egress{NoInternet: true, Allow: []string{"*.one.test"}}))
	g.reaches(mocknet.Public)
	g.misses(mocknet.Public2)
}

func TestNewRulesCutOpenConnections(t *testing.T) {
	g := acquire(t, openHost(t, Options{}), sandbox.Egress{})
	var listener net.Listener
	check(t, internet.Inside(func() (err error) {
		listener, err = net.Listen("tcp4", mocknet.Public+":0")
		return err
	}))
	defer func() { _ = listener.Close() }()
	reader, err := g.dial("tcp", listener.Addr().String(), patience)
	check(t, err)
	peer, err := listener.Accept()
	check(t, err)
	writer, err := g.dial("tcp", mocknet.Public+":7", patience)
	check(t, err)
	spared, err := g.dial("tcp", mocknet.Public2+":7", patience)
	check(t, err)

	check(t, g.SetEgress(sandbox.Egress{Deny: []string{mocknet.Public}}))
	if err := echo(writer, patience); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("writing gave %v, want a reset", err)
	}
	_, err = peer.Write([]byte("late"))
	check(t, errors.Join(err, reader.SetDeadline(time.Now().Add(patience))))
	if _, err := io.ReadAll(reader); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("reading gave %v, want a reset", err)
	}
	check(t, echo(spared, patience))
}

func TestResolvedAddressesAreBounded(t *testing.T) {
	g := acquire(t, openHost(t, Options{}), sandbox.Egress{NoInternet: true, Allow: []string{"*.many.test"}})
	check(t, g.withRules(func(r *rules) error {
		address := netip.MustParseAddr("198.18.0.0")
		for range 2 * maxResolved / maxAnswerAddresses {
			var answer []netip.Addr
			for range maxAnswerAddresses {
				answer, address = append(answer, address), address.Next()
			}
			check(t, r.noteAnswer("a.many.test", answer))
		}
		elements, err := r.conn.GetSetElements(r.resolvedSets[wholly])
		if len(elements) > maxResolved || len(elements) < maxResolved/2 {
			t.Errorf("%d addresses are open, want up to %d", len(elements), maxResolved)
		}
		return err
	}))
	check(t, g.SetEgress(sandbox.Egress{NoInternet: true}))
}

func TestFloodsAreBounded(t *testing.T) {
	host := openHost(t, Options{})
	g, neighbour := acquire(t, host, sandbox.Egress{}), acquire(t, host, sandbox.Egress{})
	query, err := new(dns.Msg).SetQuestion("flood.one.test.", dns.TypeA).Pack()
	check(t, err)
	const count, flowLifetime = 6000, 30 * time.Second
	started := time.Now()
	check(t, g.run(func() error {
		conn, err := net.ListenUDP("udp4", nil)
		if err != nil {
			return err
		}
		for i := range count {
			_, _ = conn.WriteToUDP(query[:len(query)-i%7], &net.UDPAddr{IP: gatewayAddress.AsSlice(), Port: dnsPort})
			_, _ = conn.WriteToUDP(nil, &net.UDPAddr{IP: net.ParseIP(mocknet.Public), Port: 1000 + i})
		}
		return conn.Close()
	}))
	_, sent, err := g.readCounters()
	check(t, err)
	if sent > maxConnections*uint64(1+time.Since(started)/flowLifetime) {
		t.Errorf("%d of %d new flows left the link", sent, count)
	}
	if got, limit := float64(g.resolver.forwarded.Load()), dnsPacketBurst+queriesPerSecond*time.Since(started).Seconds(); got > limit {
		t.Errorf("%.0f queries were forwarded, want at most %.0f", got, limit)
	}
	neighbour.reaches(neighbour.lookUp("udp", "one.test"))
}

func TestValidate(t *testing.T) {
	good := sandbox.Egress{Allow: []string{"1.2.3.4", "1.2.3.4/8", "Example.com.", "*.example.com", " a.com:443", "1.0.0.0/8:1-9"}, Deny: []string{"0.0.0.0/0", "0.0.0.0/0:25", "::/0"}}
	check(t, Validate(good))
	bad := []sandbox.Egress{{Deny: []string{"example.com"}}, {Deny: []string{"1.2.3.4/33"}}, {Deny: make([]string, maxEntries+1)}}
	for _, entry := range []string{"", "*", "a.*.com", "https://example.com", "example.com:0", "example.com:9-8", "example.com:65536", "example.com:https", "1.2.3", "1.2.3.256", "::1", "a b.com", "a..com"} {
		bad = append(bad, sandbox.Egress{Allow: []string{entry}})
	}
	for _, egress := range bad {
		if err := Validate(egress); sandbox.KindOf(err) != sandbox.Invalid {
			t.Errorf("Validate(%.60v) = %v, want it refused", egress, err)
		}
	}
}
