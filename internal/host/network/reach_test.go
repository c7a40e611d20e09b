package network

import (
	"net/netip"
	"strings"
	"testing"

	"torpor/test/mocknet"
)

// Allows only compares addresses: this test sends nothing.
func TestReach(t *testing.T) {
	for _, c := range []struct{ opened, guarded, allowed, refused string }{
		{
			"", "", "203.0.113.200 2001:db8::1",
			"127.0.0.1 0.0.0.0 34.118.224.1 10.1.2.3 169.254.7.7 100.127.255.2 ::1 :: ::ffff:10.1.2.3 fd00::1 fe80::1%lo 64:ff9b::a01:203 2002:a01:203:: " + mocknet.Host,
		},
		{"127.0.0.1 10.0.0.0/8", "", "127.0.0.1 10.1.2.3", "127.0.0.2 0.0.0.0 192.168.1.1"},
		{"", "203.0.113.0/25 2001:db8:1::/48", "203.0.113.200 2001:db8::1", "203.0.113.1 ::ffff:203.0.113.1 2001:db8:1::1"},
		{"10.0.0.0/8 10.96.0.7 10.1.1.1", "10.96.0.0/12 10.1.1.1", "10.1.2.3 10.96.0.7", "10.96.0.1 10.1.1.1"},
		{"0.0.0.0/0", "", "192.168.1.1", "169.254.7.7 127.0.0.1 " + mocknet.Host},
	} {
		reach, err := NewReach(strings.Fields(c.opened), strings.Fields(c.guarded))
		check(t, err)
		for want, addresses := range map[bool]string{true: c.allowed, false: c.refused} {
			for address := range strings.FieldsSeq(addresses) {
				if got, err := reach.Allows(netip.MustParseAddr(address)); got != want || err != nil {
					t.Errorf("with %q open, Allows(%s) = %v, %v", c.opened, address, got, err)
				}
			}
		}
	}
}

func TestServicesMustBeGuarded(t *testing.T) {
	reach, err := NewReach([]string{"10.0.0.0/8"}, []string{"198.51.100.0/24"})
	check(t, err)
	for address, refused := range map[string]bool{
		"": false, "api.example.com": false, "10.96.0.1": false, "34.118.224.1": false, "198.51.100.1": false, "fd00::1": false,
		"203.0.113.1": true, "2001:db8::1": true,
	} {
		t.Setenv(ServiceVariable, address)
		if err := reach.CheckServices(); (err != nil) != refused {
			t.Errorf("with Services at %q: %v", address, err)
		}
	}
}
