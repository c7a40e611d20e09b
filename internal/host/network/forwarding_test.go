package network

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/vishvananda/netlink"

	"torpor/internal/sandbox"
	"torpor/test/mocknet"
)

// plugNeighbour adds a second network to the host, and returns a check of whether the machine on it
// can reach the mock hosts, which lie on the first.
func plugNeighbour(t *testing.T) (isRouted func() bool) {
	t.Helper()
	near, far := netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")
	path := filepath.Join(t.TempDir(), "neighbour")
	namespace, err := createNamespace(path)
	check(t, err)
	t.Cleanup(func() {
		check(t, errors.Join(netlink.LinkDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "office"}}), namespace.Close(), unpinNamespace(path)))
	})
	check(t, addPair("office", gatewayMAC, guestDevice, guestMAC, namespace))
	_, err = bringUp("office", netip.PrefixFrom(near, 30), far, guestMAC)
	check(t, err)
	check(t, inside(namespace, func() error {
		index, err := bringUp(guestDevice, netip.PrefixFrom(far, 30), near, gatewayMAC)
		return errors.Join(err, netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: near.AsSlice()}))
	}))
	check(t, internet.Inside(func() error {
		return netlink.RouteReplace(&netlink.Route{Dst: ipNet(single(far)), Gw: net.ParseIP(mocknet.Host)})
	}))
	return func() bool {
		return inside(namespace, func() error {
			conn, err := net.DialTimeout("tcp4", mocknet.Public+":7", silence)
			if err == nil {
				_ = conn.Close()
			}
			return err
		}) == nil
	}
}

func TestAHostThatDidNotRouteForwardsOnlyForGuests(t *testing.T) {
	setRouting := func(value string) { check(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte(value), 0)) }
	setRouting("1")
	setRouting("0")
	isRouted := plugNeighbour(t)
	wantUnrouted := func(when string) {
		t.Helper()
		if isRouted() {
			t.Error("the host routes between its other networks", when)
		}
	}

	t.Run("with servers", func(t *testing.T) {
		options := Options{Dir: t.TempDir()}
		first, err := Open(t.Context(), options)
		check(t, err)
		link, err := first.Acquire(t.Context(), sandbox.Egress{})
		check(t, err)
		guest{link, t}.reaches(mocknet.Public)
		wantUnrouted("while a server runs")
		check(t, first.Close())
		wantUnrouted("while a guest outlives its server")

		host := openHost(t, options)
		check(t, host.Sweep(nil))
		g := acquire(t, host, sandbox.Egress{})
		wantUnrouted("after a restart")

		other, err := Open(t.Context(), Options{Dir: t.TempDir()})
		check(t, err)
		g.reaches(mocknet.Public)
		check(t, other.Close())
		check(t, g.try("udp", mocknet.Public, patience))
		wantUnrouted("after a second server has stopped")

		setRouting("1")
		eventually(t, "the operator's own routing works", isRouted)
		setRouting("0")
		eventually(t, "the guest is served again", func() bool { return g.try("tcp", mocknet.Public, silence) == nil })
		wantUnrouted("after the operator has turned that off")
	})
	wantUnrouted("after the last server has stopped")

	t.Run("devices that the operator made forward go on doing so", func(t *testing.T) {
		for _, device := range []string{"wan", "office"} {
			check(t, setSysctl("ipv4/conf/"+device+"/forwarding", "1"))
		}
		acquire(t, openHost(t, Options{}), sandbox.Egress{}).reaches(mocknet.Public)
		eventually(t, "the neighbour is routed", isRouted)
	})
	eventually(t, "the neighbour is routed after the server has stopped", isRouted)
}
