package e2b

import (
	"net/http"
	"regexp"
	"strings"

	"torpor/internal/sandbox"
)

var hostPattern = regexp.MustCompile(`^([A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:]{2,39}\])(:\d{1,5})?$`)

type egressRequest struct {
	AllowOut    []string       `json:"allowOut"`
	DenyOut     []string       `json:"denyOut"`
	DNSServers  []string       `json:"dnsServers"`
	Rules       map[string]any `json:"rules"`
	EgressProxy map[string]any `json:"egressProxy"`
}

// egress converts the outbound rules. Their addresses and domains are checked later, by the code that enforces
// them.
func (body egressRequest) egress(allowInternet *bool) (sandbox.Egress, error) {
	egress := sandbox.Egress{NoInternet: isFalse(allowInternet), Allow: body.AllowOut, Deny: body.DenyOut}
	switch {
	case len(body.Rules) > 0:
		return egress, unsupported("network.rules", "it does not open a sandbox's HTTPS requests, so set the headers in the sandbox")
	case body.EgressProxy != nil:
		return egress, unsupported("network.egressProxy", "set a proxy in the sandbox's variables, and allow only its address")
	case body.DNSServers != nil:
		return egress, unsupported("network.dnsServers", "sandboxes use Torpor's own resolver")
	}
	return egress, nil
}

type networkRequest struct {
	egressRequest
	AllowPublicTraffic   *bool  `json:"allowPublicTraffic"`
	ExposeLocalhostPorts *bool  `json:"exposeLocalhostPorts"`
	MaskRequestHost      string `json:"maskRequestHost"`
	HTTPSPorts           []int  `json:"httpsPorts"`
}

func (body networkRequest) ports() (sandbox.Ports, error) {
	ports := sandbox.Ports{Private: isFalse(body.AllowPublicTraffic), MaskHost: body.MaskRequestHost}
	switch {
	case isFalse(body.ExposeLocalhostPorts):
		return ports, unsupported("network.exposeLocalhostPorts: false", "set allowPublicTraffic to false to guard every port")
	case len(body.HTTPSPorts) > 0:
		return ports, unsupported("network.httpsPorts", "serve plain HTTP in the sandbox")
	case ports.MaskHost != "" && !hostPattern.MatchString(strings.ReplaceAll(ports.MaskHost, "${PORT}", "1")):
		return ports, sandbox.Errorf(sandbox.Invalid, "network.maskRequestHost must be a host, such as localhost:${PORT}, not %.80q", ports.MaskHost)
	}
	return ports, nil
}

// updateNetwork replaces all of the outbound rules.
func (h *Handler) updateNetwork(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	var body struct {
		egressRequest
		AllowInternetAccess *bool `json:"allow_internet_access"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	egress, err := body.egress(body.AllowInternetAccess)
	if err != nil {
		return err
	}
	return h.update(w, r, sb, sandbox.Change{Egress: &egress})
}
