package network

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
)

// A memory image is restored on a fresh link, so what the guest sees of one (its device's name,
// the MTU and both hardware addresses) is part of the stored format.
const (
	guestDevice = "eth0"
	// mtu fits the uplinks of common clouds and overlays. Below it, TCP's segment size is clamped.
	mtu = 1400

	gatewayDevice = "guest"
	uplinkDevice  = "uplink"
)

var (
	guestMAC   = net.HardwareAddr{2, 'T', 'P', 0, 0, 2}
	gatewayMAC = net.HardwareAddr{2, 'T', 'P', 0, 0, 1}
	uplinkMAC  = net.HardwareAddr{2, 'T', 'P', 0, 1, 2}
	hostMAC    = net.HardwareAddr{2, 'T', 'P', 0, 1, 1}

	guestAddress   = netip.MustParseAddr(sandbox.GuestAddress)
	gatewayAddress = netip.MustParseAddr(sandbox.GatewayAddress)
	// transitRange holds one address for each link on the host, whichever server made it.
	transitRange = netip.MustParsePrefix("100.126.0.0/16")
	// hostHop only names hostMAC in the router's tables. The host's end has no address.
	hostHop = netip.MustParseAddr("100.127.255.254")
)

// addressOf returns the transit address that a link's name stands for.
func (h *Host) addressOf(name string) (netip.Addr, bool) {
	suffix, ours := strings.CutPrefix(name, h.prefix)
	slot, err := strconv.ParseUint(suffix, 16, 16)
	address := transitRange.Addr().As4()
	address[2], address[3] = byte(slot>>8), byte(slot)
	return netip.AddrFrom4(address), ours && err == nil
}

// build makes a link with the default rules, for activate or shelve. The kernel refuses a second
// route to one address, which is how servers that share a host keep out of each other's way.
func (h *Host) build() (*Link, error) {
	for range 32 {
		name := fmt.Sprintf("%s%04x", h.prefix, rand.N(1<<16))
		if !h.reserve(name) {
			continue
		}
		address, _ := h.addressOf(name)
		link := newLink(h, name, address)
		if err := os.Mkdir(link.path(""), 0o700); err != nil {
			h.forget(name)
			if errors.Is(err, fs.ErrExist) {
				continue
			}
			return nil, err
		}
		err := link.create()
		if err == nil {
			return link, nil
		}
		link.release()
		if err := errors.Join(err, h.remove([]*Link{link})); !errors.Is(err, unix.EEXIST) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("no free address in %s", transitRange)
}

func (l *Link) create() error {
	guest, err := createNamespace(l.NamespacePath())
	if err != nil {
		return err
	}
	defer func() { _ = guest.Close() }()
	if l.router, err = createNamespace(l.path(routerFile)); err != nil {
		return err
	}
	// Without IPv6 on either end nothing needs guarding there. The guest keeps ::1.
	for _, namespace := range []*os.File{guest, l.router} {
		if err := inside(namespace, func() error { return disableIPv6("default") }); err != nil {
			return err
		}
	}
	// The rules come first, so that a link never carries traffic without them.
	if err := l.openRules(openPolicy); err != nil {
		return err
	}
	if err := l.wireHost(); err != nil {
		return fmt.Errorf("wire host: %w", err)
	}
	if err := inside(l.router, func() error { return l.wireRouter(guest) }); err != nil {
		return fmt.Errorf("wire router: %w", err)
	}
	if err := inside(guest, wireGuest); err != nil {
		return fmt.Errorf("wire guest: %w", err)
	}
	return nil
}

func (l *Link) wireHost() error {
	if err := addPair(l.name, hostMAC, uplinkDevice, uplinkMAC, l.router); err != nil {
		return err
	}
	if err := errors.Join(disableIPv6(l.name), setSysctl("ipv4/conf/"+l.name+"/forwarding", "1")); err != nil {
		return err
	}
	index, err := bringUp(l.name, netip.Prefix{}, l.address, uplinkMAC)
	if err != nil {
		return err
	}
	return netlink.RouteAdd(&netlink.Route{LinkIndex: index, Dst: ipNet(single(l.address)), Scope: netlink.SCOPE_LINK})
}

func (l *Link) wireRouter(guest *os.File) error {
	if err := addPair(gatewayDevice, gatewayMAC, guestDevice, guestMAC, guest); err != nil {
		return err
	}
	if _, err := bringUp(gatewayDevice, netip.PrefixFrom(gatewayAddress, sandbox.GuestPrefixLen), guestAddress, guestMAC); err != nil {
		return err
	}
	index, err := bringUp(uplinkDevice, single(l.address), hostHop, hostMAC)
	if err != nil {
		return err
	}
	if err := netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: hostHop.AsSlice(), Flags: int(netlink.FLAG_ONLINK)}); err != nil {
		return err
	}
	// A guest can write any frame. ARP passes no rule, and each forged sender would take an entry in a table
	// that the whole host shares. rp_filter stops that, unless a looser value for "all" overrides it.
	return errors.Join(
		setSysctl("ipv4/ip_forward", "1"), setSysctl("ipv4/conf/all/rp_filter", "0"),
		setSysctl("ipv4/conf/"+gatewayDevice+"/rp_filter", "1"), setSysctl("ipv4/conf/"+gatewayDevice+"/accept_source_route", "0"),
	)
}

func wireGuest() error {
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		return err
	}
	index, err := bringUp(guestDevice, netip.PrefixFrom(guestAddress, sandbox.GuestPrefixLen), gatewayAddress, gatewayMAC)
	if err != nil {
		return err
	}
	if err := netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: gatewayAddress.AsSlice()}); err != nil {
		return err
	}
	// A new namespace inherits the host's setting, and the kernel here sees the guest's packets too.
	return setSysctl("ipv4/ip_forward", "0")
}

func addPair(name string, mac net.HardwareAddr, peer string, peerMAC net.HardwareAddr, peerNamespace *os.File) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr, attrs.MTU = name, mac, mtu
	// The default is a queue for each CPU, which makes a large host slow to add one.
	attrs.NumTxQueues, attrs.NumRxQueues = 1, 1
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerHardwareAddr, pair.PeerMTU = peer, peerMAC, mtu
	pair.PeerNamespace = netlink.NsFd(peerNamespace.Fd())
	return netlink.LinkAdd(pair)
}

// bringUp readies one end of a pair. Its neighbour is static, since a frozen guest answers no ARP.
func bringUp(name string, address netip.Prefix, neighbour netip.Addr, neighbourMAC net.HardwareAddr) (int, error) {
	device, err := netlink.LinkByName(name)
	if err != nil {
		return 0, err
	}
	if address.IsValid() {
		if err := netlink.AddrAdd(device, &netlink.Addr{IPNet: ipNet(address)}); err != nil {
			return 0, err
		}
	}
	if err := netlink.LinkSetUp(device); err != nil {
		return 0, err
	}
	index := device.Attrs().Index
	return index, netlink.NeighSet(&netlink.Neigh{
		LinkIndex: index, State: netlink.NUD_PERMANENT, IP: neighbour.AsSlice(), HardwareAddr: neighbourMAC,
	})
}

func (l *Link) unpin() error {
	if err := errors.Join(unpinNamespace(l.NamespacePath()), unpinNamespace(l.path(routerFile))); err != nil {
		return err
	}
	return os.RemoveAll(l.path(""))
}

// unplug deletes the host's end, which would otherwise last as long as any socket in the router.
func (l *Link) unplug() error {
	device, err := netlink.LinkByName(l.name)
	if err == nil {
		err = netlink.LinkDel(device)
	}
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

// forgetConnections clears what the host tracks of the link, which it would keep for five days.
func (l *Link) forgetConnections() error {
	var filter netlink.ConntrackFilter
	if err := filter.AddIP(netlink.ConntrackOrigSrcIP, l.address.AsSlice()); err != nil {
		return err
	}
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, &filter)
	return err
}

func single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), 32)}
}
