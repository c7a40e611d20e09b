package cluster

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"torpor/internal/sandbox"
)

const (
	// DefaultLease is how long the sandboxes of a dead node wait. Most failovers of a managed database take longer.
	DefaultLease = 15 * time.Second
	// DefaultFailoverGrace, with a lease, outlasts the 60 to 120 s that Amazon gives for a failover of RDS.
	DefaultFailoverGrace = 2 * time.Minute
)

const (
	minLease = 2 * time.Second
	maxLease = 10 * time.Minute
	maxGrace = time.Hour
)

var reservationPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}=[a-z0-9][a-z0-9._-]{0,62}$`)

// Config is what an operator says of a worker.
type Config struct {
	Name, Pool, Region string
	// Address is where other workers reach it.
	Address string
	// MaxSandboxes limits those that have a guest. Zero is no limit.
	MaxSandboxes int
	// MilliCPUs is the worker's share of its node, in thousandths of a CPU. Zero is all that it may use.
	MilliCPUs int
	// Reservations are POOL=TEAM. Such a pool serves only its teams, and they use only their pools.
	Reservations []string
	Lease        time.Duration
	// FailoverGrace is how long past the lease guests run on while the database is away for other workers too.
	FailoverGrace time.Duration
}

// Validate names the flag that is wrong.
func (c Config) Validate() error {
	if err := (sandbox.Where{Pool: c.Pool, Region: c.Region}).Validate(); err != nil {
		return fmt.Errorf("--worker-pool and --worker-region: %w", err)
	}
	if host, _, err := net.SplitHostPort(c.Address); err != nil || host == "" || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("--peer-address must be how other workers reach this one, like 10.0.0.5:7701, not %q", c.Address)
	}
	switch {
	case c.Pool == "" || c.Name == "":
		return fmt.Errorf("--worker-pool and --worker-name cannot be empty")
	case c.MaxSandboxes < 0:
		return fmt.Errorf("--worker-max-sandboxes cannot be negative: use 0 for no limit")
	case c.MilliCPUs < 0:
		return fmt.Errorf("--worker-millicpus cannot be negative: use 0 for all CPUs")
	case c.Lease < minLease || c.Lease > maxLease:
		return fmt.Errorf("--lease must be from %v to %v", minLease, maxLease)
	case c.FailoverGrace < 0 || c.FailoverGrace > maxGrace:
		return fmt.Errorf("--failover-grace must be from 0s to 1h")
	}
	for _, reservation := range c.Reservations {
		if !reservationPattern.MatchString(reservation) {
			return fmt.Errorf("--reserve-pool takes POOL=TEAM, not %.140q", reservation)
		}
	}
	return nil
}

// poolsFor returns the pools that may run a team's sandbox, which asks for one or for none.
func (c Config) poolsFor(team, asked string) ([]string, error) {
	var own []string
	reserved := false
	wanted := asked
	if wanted == "" {
		wanted = sandbox.DefaultPool
	}
	for _, reservation := range c.Reservations {
		pool, holder, _ := strings.Cut(reservation, "=")
		reserved = reserved || pool == wanted
		if holder == team {
			own = append(own, pool)
		}
	}
	switch {
	case len(own) > 0 && asked == "":
		return own, nil
	case len(own) > 0 && !slices.Contains(own, asked):
		return nil, sandbox.Errorf(sandbox.Forbidden, "team %s may not use pool %s, but only its own: %s", team, asked, strings.Join(own, ", "))
	case len(own) == 0 && reserved:
		return nil, sandbox.Errorf(sandbox.Forbidden, "pool %s is reserved for other teams", wanted)
	}
	return []string{wanted}, nil
}
