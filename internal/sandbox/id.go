package sandbox

import (
	"crypto/rand"
	"strings"
)

const idRandomLen = 19

// NewID returns prefix and 95 random bits, in lower-case letters and digits so that it fits a DNS
// label and has no dash.
func NewID(prefix string) string { return prefix + strings.ToLower(rand.Text()[:idRandomLen]) }

// CouldBeID reports whether a text has the form of what NewID returns.
func CouldBeID(text string) bool {
	return len(text) >= idRandomLen && strings.Trim(text[len(text)-idRandomLen:], "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// NewToken returns a secret of 128 bits.
func NewToken() string { return strings.ToLower(rand.Text()) }

// Seeds are the secrets from which package auth computes a sandbox's tokens. No client is shown them.
type Seeds struct {
	AccessSeed  string `json:"accessToken"`
	TrafficSeed string `json:"trafficToken"`
}

// NewSeeds returns seeds that no earlier token fits.
func NewSeeds() Seeds { return Seeds{AccessSeed: NewToken(), TrafficSeed: NewToken()} }

// The prefixes of ids.
const (
	SandboxPrefix  = "s"
	SnapshotPrefix = "snap"
)
