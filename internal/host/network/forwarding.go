package network

import (
	"errors"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
)

// An answer reaches a guest only if the device that it arrives on forwards. On a host that does not
// route, Torpor turns that on for each device, and drops whatever else arrives there to be forwarded.
//
// It leaves net.ipv4.ip_forward at 0, so that Docker and others still see that they must set it.
// The kernel then writes 1 for every device, and the rules go.
const (
	forwardingOff = "0"
	// forwardingOurs is a value of the sysctl that acts like 1, and tells any later server that Torpor turned it on.
	forwardingOurs = "2"
)

// linkName matches the links of every server on the host.
var linkName = regexp.MustCompile(`^tp[0-9a-f]{6}-`)

// hostDevice is a device that forwards only for Torpor.
type hostDevice struct {
	name   string
	index  int
	bridge bool
}

func forwardingOf(device string) string {
	value, _ := os.ReadFile("/proc/sys/net/ipv4/conf/" + device + "/forwarding") // the device may have just gone
	return strings.TrimSpace(string(value))
}

func setForwarding(device, value string) error {
	if err := setSysctl("ipv4/conf/"+device+"/forwarding", value); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// listDevices returns the host's own devices that do not forward for others, and the names of all links.
func listDevices() (devices []hostDevice, links []string, err error) {
	entries, err := os.ReadDir("/proc/sys/net/ipv4/conf")
	for _, entry := range entries {
		switch name := entry.Name(); {
		case name == "all", name == "default", name == "lo":
		case linkName.MatchString(name):
			links = append(links, name)
		case slices.Contains([]string{forwardingOff, forwardingOurs}, forwardingOf(name)):
			if device, err := netlink.LinkByName(name); err == nil {
				devices = append(devices, hostDevice{name, device.Attrs().Index, device.Type() == "bridge"})
			}
		}
	}
	return devices, links, err
}

// followForwarding keeps up with devices that come and go, and with changes to ip_forward.
func (f *firewall) followForwarding() error {
	if forwardingOf("all") != forwardingOff {
		return f.confine(nil)
	}
	devices, links, err := listDevices()
	if err != nil {
		return err
	}
	if err := f.confine(devices); err != nil {
		return err
	}
	changed := false
	for _, device := range devices {
		if forwardingOf(device.name) == forwardingOff {
			changed, err = true, errors.Join(err, setForwarding(device.name, forwardingOurs))
		}
	}
	if changed { // Whoever turned ip_forward off did so for the links too.
		for _, link := range links {
			err = errors.Join(err, setForwarding(link, "1"))
		}
	}
	return err
}

// confine lets devices forward only to guests.
func (f *firewall) confine(devices []hostDevice) error {
	if f.confinedKnown && slices.Equal(devices, f.confined) {
		return nil
	}
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	t := newTable(conn, f.name)
	chain := t.chain("confine", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityMangle)
	// This covers the guests of other servers too, whose own tables guard them.
	t.rule(chain, to("tp"), destination.within(transitRange), accept)
	for _, device := range devices {
		index := equals(native(uint32(device.index)))
		arriving := clause{&expr.Meta{Key: expr.MetaKeyIIF, Register: 1}, index}
		if device.bridge {
			// With br_netfilter, frames that only cross a bridge pass this hook too.
			t.rule(chain, arriving, clause{&expr.Meta{Key: expr.MetaKeyOIF, Register: 1}, index}, accept)
		}
		t.rule(chain, arriving, drop)
	}
	err = conn.Flush()
	f.confined, f.confinedKnown = devices, err == nil
	return err
}

// stopForwarding undoes followForwarding, unless another server needs it.
func (f *firewall) stopForwarding(conn *nftables.Conn) error {
	tables, err := conn.ListTablesOfFamily(nftables.TableFamilyIPv4)
	isAnotherServer := func(t *nftables.Table) bool { return t.Name != f.name && strings.HasPrefix(t.Name, "torpor-") }
	if err != nil || slices.ContainsFunc(tables, isAnotherServer) {
		return err
	}
	devices, _, err := listDevices()
	for _, device := range devices {
		err = errors.Join(err, setForwarding(device.name, forwardingOff))
	}
	return err
}
