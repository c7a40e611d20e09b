package wire

import (
	"slices"
	"strings"

	"torpor/internal/sandbox"
)

// Two of the BootFiles.
const (
	HostsFile   = "/etc/hosts"
	PathProfile = "/etc/profile.d/00-torpor-path.sh"
)

const pathScript = `# Written by Torpor, so that a login shell keeps the PATH of the image, sandbox or command.
if [ -n "${TORPOR_PATH:-}" ]; then PATH=$TORPOR_PATH; fi
unset TORPOR_PATH
`

// BootFiles are what the agent writes at a boot, and so what a diff leaves out. Each function returns a
// file's content, given what it held.
var BootFiles = map[string]func(old string) string{
	HostsFile:          completeHosts,
	PathProfile:        func(string) string { return pathScript },
	"/etc/hostname":    func(string) string { return sandbox.GuestHostname + "\n" },
	"/etc/resolv.conf": func(string) string { return "nameserver " + sandbox.GatewayAddress + "\n" },
}

// completeHosts adds the names that programs expect, and keeps the user's own.
func completeHosts(hosts string) string {
	var names, ipv6Names []string
	for line := range strings.Lines(hosts) {
		line, _, _ = strings.Cut(line, "#")
		if strings.Contains(line, ":") {
			ipv6Names = append(ipv6Names, strings.Fields(line)...)
		} else {
			names = append(names, strings.Fields(line)...)
		}
	}
	if hosts != "" && !strings.HasSuffix(hosts, "\n") {
		hosts += "\n"
	}
	if !slices.Contains(names, "localhost") {
		hosts += "127.0.0.1\tlocalhost\n"
	}
	if !slices.Contains(ipv6Names, "localhost") {
		hosts += "::1\tlocalhost ip6-localhost ip6-loopback\n"
	}
	if !slices.Contains(names, sandbox.GuestHostname) {
		hosts += "127.0.1.1\t" + sandbox.GuestHostname + "\n"
	}
	return hosts
}
