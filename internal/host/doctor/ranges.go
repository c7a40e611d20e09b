package doctor

import (
	"net/netip"
	"os"
	"strings"

	"torpor/internal/host/network"
)

// ExamineRanges checks, in a pod, that the guards cover the cluster's addresses that it knows of. It sends nothing.
func ExamineRanges(reach network.Reach) []Finding {
	if os.Getenv(network.ServiceVariable) == "" {
		return nil
	}
	status, detail := checkRanges(reach)
	return []Finding{{Check: "cluster's ranges", Status: status, Detail: detail}}
}

func checkRanges(reach network.Reach) (Status, string) {
	if err := reach.CheckServices(); err != nil {
		return failf("%v", err)
	}
	service, err := netip.ParseAddr(os.Getenv(network.ServiceVariable))
	if err != nil {
		return warnf("%s is no address, so the range of Services is unknown: give it to --guard if it looks public", network.ServiceVariable)
	}
	known := []string{"Services at " + service.String()}
	// The chart sets these variables.
	for _, part := range []struct{ name, variable string }{{"pods", "POD_IP"}, {"nodes", "NODE_IP"}} {
		address, err := netip.ParseAddr(os.Getenv(part.variable))
		if err != nil {
			continue
		}
		if reach.LooksPublic(address) {
			return failf("sandboxes could reach this cluster's %s, which have addresses like %s: "+
				"give their range to --guard, which is `guard` in the chart", part.name, address)
		}
		known = append(known, part.name+" at "+address.String())
	}
	return okf("the guards know of %s", strings.Join(known, ", "))
}
