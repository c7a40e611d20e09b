package network

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
)

// ServiceVariable is where kubelet gives every pod the address of Kubernetes's own Service.
const ServiceVariable = "KUBERNETES_SERVICE_HOST"

// LooksPublic reports whether no guarded range holds an address, opened or not.
func (r Reach) LooksPublic(address netip.Addr) bool {
	if address = address.Unmap(); address.Is4() {
		return !r.guards.isInternal(address) && !metadataRanges.union(sealedRanges).has(address)
	}
	return publicIPv6.Contains(address) && !slices.ContainsFunc(r.guards.closedIPv6, func(p netip.Prefix) bool { return p.Contains(address) })
}

// CheckServices refuses a pod whose cluster keeps its Services in a range that looks public. The
// guards see a Service's address before the node translates it to a pod's private one.
func (r Reach) CheckServices() error {
	// Some clusters put a name in the variable, which says nothing of the range.
	if address, err := netip.ParseAddr(os.Getenv(ServiceVariable)); err == nil && r.LooksPublic(address) {
		return fmt.Errorf("sandboxes could reach this cluster's Services, such as %s: "+
			"give the range of Services to --guard, which is `guard` in the chart", address)
	}
	return nil
}
