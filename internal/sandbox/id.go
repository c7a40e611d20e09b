package sandbox

import (
	"crypto/rand"
	"strings"
)

const idRandomLen = 19

// NewID returns prefix and 95 random bits, in lower-case letters and digits so that it fits a DNS
// label and has no dash.
func NewID(prefix string) string { return prefix + strings.ToLower(rand.Text()[:idRandomLen]) }

// NewToken returns a secret of 128 bits.
func NewToken() string { return strings.ToLower(rand.Text()) }

// The prefixes of ids.
const (
	SandboxPrefix  = "s"
	SnapshotPrefix = "snap"
)
