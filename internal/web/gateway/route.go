package gateway

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"torpor/internal/sandbox"
)

// address is where a request is going. Its id is empty if that is not a sandbox.
type address struct {
	id   string
	port int
	// ownOrigin means that the address came from the host name, so a browser keeps the answer apart from the
	// dashboard and from other sandboxes. Otherwise it came from headers.
	ownOrigin bool
	// secret is the last part of a host name PORT-ID-SECRET.
	secret string
}

// PortURL returns the address of a sandbox's port. It takes its scheme from the server's own URL,
// and a port number from the domain, if that has one. The secret may be empty. It goes in the host
// name, which a browser keeps for every link, script and WebSocket of a page.
func PortURL(serverURL, domain, sandboxID string, port int, secret string) string {
	scheme := "http"
	if server, err := url.Parse(serverURL); err == nil && server.Scheme == "https" {
		scheme = server.Scheme
	}
	label := fmt.Sprintf("%d-%s", port, sandboxID)
	if secret != "" {
		label += "-" + secret
	}
	return fmt.Sprintf("%s://%s.%s", scheme, label, domain)
}

// hostName strips the port and what else may differ between spellings of one name.
func hostName(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// longestFirst orders domains for route, since a region's may lie beneath the server's.
func longestFirst(domains []string) (names []string) {
	for _, domain := range domains {
		names = append(names, hostName(domain))
	}
	slices.SortFunc(names, func(a, b string) int { return len(b) - len(a) })
	return names
}

func route(r *http.Request, domains ...string) (address, error) {
	named, err := routeByHost(r.Host, domains)
	if err != nil || r.Header.Get(idHeader) == "" {
		return named, err
	}
	to := address{id: r.Header.Get(idHeader), port: sandbox.AgentPort}
	if port := r.Header.Get(portHeader); port != "" {
		if to.port, err = parsePort(port); err != nil {
			return address{}, err
		}
	}
	// The Python client of 2025 sends the headers to the control plane too, when it reconnects.
	if named.id == "" && to.port == sandbox.AgentPort && strings.HasPrefix(r.URL.Path, "/sandboxes/") {
		return address{}, nil
	}
	if named.id == "" {
		return to, nil
	}
	// Otherwise one sandbox could answer under the name, and with the cookies, of another.
	if to.id != named.id {
		return address{}, sandbox.Errorf(sandbox.Invalid, "the host name and the %s header name different sandboxes", idHeader)
	}
	return named, nil
}

func routeByHost(host string, domains []string) (address, error) {
	label, beneath := hostName(host), false
	for i := 0; i < len(domains) && !beneath; i++ {
		label, beneath = strings.CutSuffix(label, "."+domains[i])
	}
	digits, rest, dashed := strings.Cut(label, "-")
	id, secret, _ := strings.Cut(rest, "-")
	if !beneath || !dashed || digits == "" || strings.Trim(digits, "0123456789") != "" || rest == "" {
		return address{}, nil
	}
	if id == "" {
		return address{}, errNotRunning
	}
	port, err := parsePort(digits)
	return address{id: id, port: port, ownOrigin: true, secret: secret}, err
}

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, sandbox.Errorf(sandbox.Invalid, "a sandbox's port must be a number from 1 to 65535")
	}
	return int(port), nil
}
