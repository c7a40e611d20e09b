package network

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
)

const addressCount = 1 << 32

// span is the IPv4 addresses from start up to, but not including, end.
type span struct{ start, end uint64 }

// addressSet is sorted spans that neither overlap nor touch, as the kernel wants them.
type addressSet []span

var everything = addressSet{{0, addressCount}}

// setOf ignores IPv6, of which guests have none.
func setOf(prefixes ...netip.Prefix) addressSet {
	var spans addressSet
	for _, prefix := range prefixes {
		if prefix.Addr().Is4() {
			start := uint64(binary.BigEndian.Uint32(prefix.Masked().Addr().AsSlice()))
			spans = append(spans, span{start, start + 1<<(32-prefix.Bits())})
		}
	}
	return spans.union(nil)
}

func mustSet(prefixes ...string) addressSet {
	var set addressSet
	for _, prefix := range prefixes {
		set = set.union(setOf(netip.MustParsePrefix(prefix)))
	}
	return set
}

func (s addressSet) union(other addressSet) addressSet {
	spans := slices.Concat(s, other)
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var merged addressSet
	for _, next := range spans {
		if last := len(merged) - 1; last >= 0 && next.start <= merged[last].end {
			merged[last].end = max(merged[last].end, next.end)
		} else {
			merged = append(merged, next)
		}
	}
	return merged
}

// has is false for anything but an IPv4 address.
func (s addressSet) has(address netip.Addr) bool {
	if !address.Is4() {
		return false
	}
	number := uint64(binary.BigEndian.Uint32(address.AsSlice()))
	return slices.ContainsFunc(s, func(next span) bool { return next.start <= number && number < next.end })
}

func (s addressSet) complement() addressSet {
	var gaps addressSet
	var start uint64
	for _, next := range s {
		if next.start > start {
			gaps = append(gaps, span{start, next.start})
		}
		start = next.end
	}
	if start < addressCount {
		gaps = append(gaps, span{start, addressCount})
	}
	return gaps
}

func (s addressSet) minus(other addressSet) addressSet {
	return s.complement().union(other).complement()
}

// parseRange reads an address or a CIDR range.
func parseRange(text string) (netip.Prefix, bool) {
	if strings.Contains(text, "/") {
		prefix, err := netip.ParsePrefix(text)
		return prefix, err == nil
	}
	address, err := netip.ParseAddr(text)
	return single(address), err == nil
}
