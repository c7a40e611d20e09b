package network

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/nftables"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/test/mocknet"
)

func TestGuestsShareAnAddressAndReachTheInternet(t *testing.T) {
	first, second := openHost(t, Options{}), openHost(t, Options{})
	for _, host := range []*Host{first, first, second} {
		g := acquire(t, host, sandbox.Egress{})
		g.reaches(mocknet.Public)
		for _, network := range []string{"udp", "tcp"} {
			if got := g.lookUp(network, "one.test"); got != mocknet.Public {
				t.Errorf("one.test over %s = %s, want %s", network, got, mocknet.Public)
			}
		}
	}
}

func TestSegmentsFitANarrowUplink(t *testing.T) {
	g := acquire(t, openHost(t, Options{}), sandbox.Egress{})
	var listener net.Listener
	check(t, internet.Inside(func() (err error) {
		listener, err = net.Listen("tcp4", mocknet.Public+":0")
		return err
	}))
	defer func() { _ = listener.Close() }()
	conn, err := g.dial("tcp", listener.Addr().String(), patience)
	check(t, err)
	const size = 4 << 20
	go func() {
		_, _ = conn.Write(make([]byte, size))
		_ = conn.Close()
	}()
	peer, err := listener.Accept()
	check(t, err)
	if n, err := io.Copy(io.Discard, peer); n != size {
		t.Errorf("received %d bytes (%v), want %d", n, err, size)
	}
}

func TestDialAgent(t *testing.T) {
	g := acquire(t, openHost(t, Options{}), sandbox.Egress{NoInternet: true})
	if _, err := g.DialAgent(t.Context()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("with no agent, got %v, want a refusal", err)
	}
	listener := g.listen("49983")
	conn, err := g.DialAgent(t.Context())
	check(t, err)
	defer func() { _ = conn.Close() }()
	// An attempt that DialAgent gave up as too slow may have connected, and is then ahead in the queue.
	var accepted net.Conn
	for accepted == nil || accepted.RemoteAddr().(*net.TCPAddr).Port != conn.LocalAddr().(*net.TCPAddr).Port {
		accepted, err = listener.Accept()
		check(t, err)
	}
	go func() { _, _ = io.Copy(accepted, io.LimitReader(accepted, 1<<20)) }()
	if got := accepted.RemoteAddr().String(); !strings.HasPrefix(got, sandbox.GatewayAddress+":") {
		t.Errorf("the agent sees %s, want the gateway", got)
	}
	check(t, echo(conn, patience))
	if n, err := g.Packets(); n != 0 || err != nil {
		t.Errorf("Packets() = %d, %v after traffic with the server alone", n, err)
	}

	check(t, g.SetDown())
	if echo(conn, silence) == nil {
		t.Error("a link that is down carried data")
	}
	brief, cancel := context.WithTimeout(t.Context(), silence)
	defer cancel()
	if _, err := g.DialAgent(brief); err == nil {
		t.Error("a link that is down took a connection")
	}
	check(t, g.SetUp())
	check(t, echo(conn, patience))
}

func TestPacketsAndWaitPacket(t *testing.T) {
	g := acquire(t, openHost(t, Options{}), sandbox.Egress{})
	g.misses(mocknet.Private)
	if n, _ := g.Packets(); n != 0 {
		t.Errorf("Packets() = %d after refused traffic, want 0", n)
	}
	conn, err := g.dial("udp", mocknet.Public+":7", patience)
	check(t, err)
	check(t, echo(conn, patience))
	if n, _ := g.Packets(); n != 2 {
		t.Errorf("Packets() = %d after one echo, want 2", n)
	}
	brief, cancel := context.WithTimeout(t.Context(), silence)
	defer cancel()
	if err := g.WaitPacket(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("on a quiet link, WaitPacket = %v", err)
	}

	long, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	check(t, echo(conn, patience))
	check(t, g.WaitPacket(long)) // the packet came first

	result := make(chan error)
	go func() { result <- g.WaitPacket(long) }()
	wait.For(long, silence)
	check(t, echo(conn, patience))
	check(t, <-result)

	go func() { result <- g.WaitPacket(long) }()
	wait.For(long, silence)
	check(t, g.Close())
	if err := <-result; err == nil || long.Err() != nil {
		t.Errorf("on a closed link, WaitPacket = %v", err)
	}
}

func TestLinksOutliveTheServer(t *testing.T) {
	dir := t.TempDir()
	egress := sandbox.Egress{NoInternet: true, Allow: []string{"*.one.test"}}
	old, err := Open(t.Context(), Options{Dir: dir})
	check(t, err)
	kept, err := old.Acquire(t.Context(), egress)
	check(t, err)
	_, err = old.Acquire(t.Context(), egress)
	check(t, err)
	g := guest{kept, t}
	g.lookUp("udp", "www.one.test")
	conn, err := g.dial("udp", mocknet.Public+":7", patience) // TCP to a domain goes through the server.
	check(t, err)
	check(t, old.Close())

	check(t, echo(conn, patience))
	g.misses(mocknet.Public2, mocknet.Private, mocknet.Host)

	host, err := Open(t.Context(), Options{Dir: dir})
	check(t, err)
	check(t, host.Sweep([]string{kept.Name()}))
	g.Link, err = host.Adopt(kept.Name(), egress)
	check(t, err)
	if _, err := host.Adopt(kept.Name(), egress); err == nil {
		t.Error("a link was adopted twice")
	}
	check(t, echo(conn, patience))
	g.reaches(mocknet.Public)
	if got := g.lookUp("udp", "a.one.test"); got != mocknet.Public {
		t.Errorf("after adoption, a.one.test = %s", got)
	}
	check(t, g.SetEgress(sandbox.Egress{NoInternet: true}))
	g.misses(mocknet.Public)

	check(t, errors.Join(g.Close(), host.Close()))
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		t.Errorf("left behind: %v", entries)
	}
	devices, err := net.Interfaces()
	check(t, err)
	if slices.ContainsFunc(devices, func(device net.Interface) bool { return strings.HasPrefix(device.Name, host.prefix) }) {
		t.Errorf("a device is left among %v", devices)
	}
	if _, err := new(nftables.Conn).ListTableOfFamily(host.firewall.name, nftables.TableFamilyIPv4); err == nil {
		t.Error("the host's table is left")
	}
}
