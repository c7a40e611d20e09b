package e2b

import (
	"net/http"
	"regexp"
	"strings"

	"torpor/internal/sandbox"
)

var hostPattern = regexp.MustCompile(`^([A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:]{2,39}\])(:\d{1,5})?$`)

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

// updateNetwork replaces all of the outbound rules that E2B has.
func (h *Handler) updateNetwork(w http.ResponseWriter, r *http.Request, sb sandbox.Sandbox) error {
	var body struct {
		egressRequest
		AllowInternetAccess *bool `json:"allow_internet_access"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	egress, err := body.egress(body.AllowInternetAccess)
	if err == nil {
		err = h.checkEgress(r.Context(), egress)
	}
	if err != nil {
		return err
	}
	return h.update(w, r, sb, sandbox.Change{Egress: &egress, Routes: true})
}
