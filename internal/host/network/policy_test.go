package network

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"torpor/internal/host/proxy"
	"torpor/internal/sandbox"
)

// FuzzPolicy holds the parsed rules against a plain reading of the lists.
func FuzzPolicy(f *testing.F) {
	f.Add("10.0.0.0/8 *.Example.com. 1.2.3.4", "0.0.0.0/0 ::/0", false, []byte{10, 0, 0, 1}, "a.example.com")
	f.Add("255.255.255.255", "128.0.0.0/1 1.2.3.4/31", false, []byte{255, 255, 255, 255}, "")
	f.Add("*.one.test one.test", "", true, []byte{0, 0, 0, 0}, `secret\.one.test`)
	f.Add("https://one.test fe80::1%eth0", "1.2.3.4/33", true, []byte{1, 2, 3, 4}, "one.test")
	f.Fuzz(func(t *testing.T, allow, deny string, noInternet bool, octets []byte, name string) {
		egress := sandbox.Egress{NoInternet: noInternet, Allow: strings.Fields(allow), Deny: strings.Fields(deny)}
		p, err := parsePolicy(egress)
		if err != nil {
			if sandbox.KindOf(err) != sandbox.Invalid {
				t.Fatalf("the refusal is not for users: %v", err)
			}
			return
		}
		for i, span := range p.denied {
			if span.start >= span.end || span.end > addressCount || i > 0 && span.start <= p.denied[i-1].end {
				t.Fatalf("the kernel would refuse %v", p.denied)
			}
		}
		address := netip.AddrFrom4([4]byte(append(slices.Clone(octets), 0, 0, 0, 0)))
		covers := func(entry string) bool {
			prefix, err := netip.ParsePrefix(entry)
			return entry == address.String() || err == nil && prefix.Contains(address)
		}
		if len(p.allowedPorts)+len(p.deniedPorts) > 0 || strings.Contains(allow, ":") {
			return // The plain reading knows no ports.
		}
		want := (noInternet || slices.ContainsFunc(egress.Deny, covers)) && !slices.ContainsFunc(egress.Allow, covers)
		if got := !p.allowsAddress(netip.AddrPortFrom(address, 80)); got != want {
			t.Errorf("%s is denied: %t, want %t", address, got, want)
		}
		name, _ = proxy.ParseName(name)
		if p.allowsName(name, 80) && !slices.ContainsFunc(egress.Allow, func(entry string) bool {
			domain := strings.ToLower(strings.TrimSuffix(entry, "."))
			return name == domain || strings.HasPrefix(domain, "*.") && strings.HasSuffix(name, domain[1:])
		}) {
			t.Errorf("%q is allowed by %q", name, allow)
		}
	})
}
