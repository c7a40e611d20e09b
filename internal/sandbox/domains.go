package sandbox

import (
	"cmp"
	"maps"
	"slices"
)

// Domains are what follows PORT-ID in the host names of sandboxes' ports. Every worker serves them all.
type Domains struct {
	Default  string
	ByRegion map[string]string
}

// For returns the domain that leads most directly to a sandbox.
func (d Domains) For(sb Sandbox) string { return cmp.Or(d.ByRegion[sb.Region()], d.Default) }

// All lists each domain.
func (d Domains) All() []string {
	return slices.AppendSeq([]string{d.Default}, maps.Values(d.ByRegion))
}
