// Package doctor finds out whether a host can run sandboxes, and says what to do where it cannot.
// Its checks leave nothing behind.
package doctor

import (
	"errors"
	"fmt"
)

// Status is the outcome of a check.
type Status string

// A warning does not keep the server from starting. A failure does.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
)

// Finding is the result of one check. Unless all is well, Detail names the cause and the cure.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
}

type check struct {
	name string
	run  func(data string) (Status, string)
	// needsRoot marks a check whose result means nothing without privileges.
	needsRoot bool
	// advisory marks a check that Preflight leaves out: it only warns, or the server's own start
	// finds the same fault.
	advisory bool
}

var checks = []check{
	{name: "privileges", run: checkPrivileges},
	{name: "kernel", run: checkKernel},
	{name: "engine", run: checkEngine},
	{name: "isolation", run: checkIsolation},
	{name: "cgroups", run: checkCgroups, needsRoot: true},
	{name: "network", run: checkNetwork, needsRoot: true, advisory: true},
	{name: "firewall", run: checkFirewall, needsRoot: true, advisory: true},
	{name: "data directory", run: checkDataDirectory, needsRoot: true},
	{name: "disks", run: checkDisks, needsRoot: true},
	{name: "free space", run: checkSpace, needsRoot: true, advisory: true},
	{name: "memory", run: checkMemory, advisory: true},
	{name: "memory maps", run: checkMemoryMaps, advisory: true},
	{name: "volumes", run: checkVolumeTools, advisory: true},
	{name: "templates", run: checkTemplateTools, advisory: true},
}

// Examine runs every check for a data directory, which need not exist yet.
func Examine(data string) []Finding { return examine(data, true) }

func examine(data string, withAdvice bool) []Finding {
	privileges, _ := checkPrivileges(data)
	var findings []Finding
	for _, check := range checks {
		finding := Finding{Check: check.name}
		switch {
		case check.advisory && !withAdvice:
			continue
		case check.needsRoot && privileges != OK:
			finding.Status, finding.Detail = Warning, "cannot be checked without privileges"
		default:
			finding.Status, finding.Detail = check.run(data)
		}
		findings = append(findings, finding)
	}
	return findings
}

// Preflight returns every reason why the server cannot start on this host, one a line.
func Preflight(data string) error {
	var failures error
	for _, finding := range examine(data, false) {
		if finding.Status == Failed {
			failures = errors.Join(failures, errors.New(finding.Detail))
		}
	}
	return failures
}

func okf(format string, args ...any) (Status, string)   { return OK, fmt.Sprintf(format, args...) }
func warnf(format string, args ...any) (Status, string) { return Warning, fmt.Sprintf(format, args...) }
func failf(format string, args ...any) (Status, string) { return Failed, fmt.Sprintf(format, args...) }
