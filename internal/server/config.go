package server

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/url"
	"regexp"
	"time"

	"torpor/internal/base/units"
)

// Config holds the flags of `torpor serve`.
type Config struct {
	Data, Listen string
	// Domain is what sandbox ports are served beneath. The default is localhost, with the port.
	Domain          string
	TLSCert, TLSKey string
	// URL is the server's public address, where a proxy in front of it has another scheme.
	URL string
	// StallTimeout is how long a request may move no byte while one is awaited.
	StallTimeout time.Duration

	// PrivateE2BPorts guards the ports of the sandboxes that E2B's clients make.
	PrivateE2BPorts bool

	// AllowPrivate lists the guarded ranges that guests, image pulls and webhooks may reach.
	AllowPrivate []string
	// Guard lists further ranges to treat as private.
	Guard     []string
	Resolvers []string

	// PauseOnTimeout pauses even the sandboxes whose owners asked for them to be killed.
	PauseOnTimeout   bool
	ExpiredRetention time.Duration
	EventRetention   time.Duration
	// TimeoutGrace is how long after the last request work may put off a timeout that pauses.
	TimeoutGrace   time.Duration
	RetiredEngines []string
	PoolSize       int
	NoSpin         bool

	EgressConfig
	TemplateConfig
	ArchiveConfig
	ClusterConfig

	Version string
	// Output takes progress, the log, and what to type next.
	Output io.Writer
}

const maxPoolSize = 256

var (
	domainPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]{1,5})?$`)
	digestPattern = regexp.MustCompile(`^[0-9a-f]{16}$`)
)

func (c Config) validate() error {
	if _, _, err := net.SplitHostPort(c.Listen); err != nil {
		return fmt.Errorf("--listen %q is not an address: write it like 127.0.0.1:7700", c.Listen)
	}
	if c.Domain != "" && !domainPattern.MatchString(c.Domain) {
		return fmt.Errorf("--domain %q is not a domain: write it in lower case with no scheme, like sandboxes.example.com", c.Domain)
	}
	if (c.TLSCert == "") != (c.TLSKey == "") {
		return fmt.Errorf("--tls-cert and --tls-key go together")
	}
	if c.ExpiredRetention != units.Never && c.ExpiredRetention < time.Second {
		return fmt.Errorf("--expired-retention must be at least 1s, or never")
	}
	if c.EventRetention != units.Never && c.EventRetention < time.Hour {
		return fmt.Errorf("--event-retention must be at least 1h, or never")
	}
	if c.StallTimeout < time.Second {
		return fmt.Errorf("--stall-timeout must be at least 1s, and cannot be never")
	}
	if c.TimeoutGrace < time.Second {
		return fmt.Errorf("--timeout-grace must be at least 1s, and cannot be never")
	}
	if c.PoolSize < 0 || c.PoolSize > maxPoolSize {
		return fmt.Errorf("--pool takes a number from 0 to %d", maxPoolSize)
	}
	for _, digest := range c.RetiredEngines {
		if !digestPattern.MatchString(digest) {
			return fmt.Errorf("--retire-engine %q is not an engine: give the 16 digits that `torpor inspect` shows", digest)
		}
	}
	if public, err := url.Parse(c.URL); c.URL != "" && (err != nil || public.Host == "" || (public.Scheme != "http" && public.Scheme != "https")) {
		return fmt.Errorf("--url %q is not an address: write it like https://api.sandboxes.example.com", c.URL)
	}
	return cmp.Or(c.Archive.Validate(), c.validateCluster())
}
