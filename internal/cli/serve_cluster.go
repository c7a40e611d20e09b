package cli

import (
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"torpor/internal/cluster"
	"torpor/internal/sandbox"
	"torpor/internal/server"
)

func addClusterFlags(serve *cobra.Command, c *server.ClusterConfig) {
	flags := serve.Flags()
	c.Worker.Lease, c.DrainTimeout, c.DrainArchiveTimeout = cluster.DefaultLease, 5*time.Minute, 10*time.Minute
	flags.StringVar(&c.Database, "database", "",
		"be a worker of the cluster whose records are at this PostgreSQL `URL` (default $"+server.DatabaseVariable+")")
	flags.BoolVar(&c.DataSlots, "data-slots", false,
		"use the first directory slot-N within --data that no other server is using; a worker empties it once it has handed everything over")
	flags.IntVar(&c.KeepFreePercent, "keep-free-percent", 0,
		"leave `N` percent of the disk free for others: evictions, refusals and pauses for space all begin above it")
	flags.StringVar(&c.PeerListen, "peer-listen", ":7701", "the `ADDRESS` at which a worker serves the others")
	flags.StringVar(&c.Worker.Address, "peer-address", "", "the `ADDRESS` at which the others reach this worker (default --peer-listen)")
	flags.StringVar(&c.Worker.Name, "worker-name", "", "the worker's `NAME` in lists and events (default the host's)")
	flags.StringVar(&c.Worker.Pool, "worker-pool", sandbox.DefaultPool, "the `POOL` that the worker belongs to")
	flags.StringVar(&c.Worker.Region, "worker-region", "", "the `REGION` that the worker is in")
	flags.StringToStringVar(&c.RegionDomains, "region-domain", nil,
		"give the sandboxes of a region their own --domain, as `REGION=DOMAIN` (repeatable; the same on every worker)")
	flags.IntVar(&c.Worker.MilliCPUs, "worker-millicpus", 0, "count the worker as full when `N` thousandths of a CPU are busy (default all that it may use)")
	flags.IntVar(&c.Worker.MaxSandboxes, "worker-max-sandboxes", 0, "hold at most `N` running or paused sandboxes (default as many as fit)")
	flags.StringSliceVar(&c.Worker.Reservations, "reserve-pool", nil,
		"reserve a pool for a team, which then uses no other, as `POOL=TEAM` (repeatable; the same on every worker)")
	flags.Var(intervalFlag{&c.Worker.Lease}, "lease", "how long a worker may be silent before others take its sandboxes")
	flags.DurationVar(&c.Worker.FailoverGrace, "failover-grace", cluster.DefaultFailoverGrace,
		"let sandboxes run on for this `DURATION` past the lease, while the database is away for other workers too")
	flags.Var(intervalFlag{&c.DrainTimeout}, "drain-timeout", "how long a stopping worker waits for transfers and streams")
	flags.Var(intervalFlag{&c.DrainArchiveTimeout}, "drain-archive-timeout", "how much longer it goes on trying to archive what it has")
}

// completeCluster fills in the settings that a worker takes from its environment and its host.
func completeCluster(serve *cobra.Command, c *server.ClusterConfig) (err error) {
	if c.Database == "" {
		c.Database = os.Getenv(server.DatabaseVariable)
	}
	if c.Database == "" {
		serve.Flags().Visit(func(flag *pflag.Flag) {
			switch area, _, _ := strings.Cut(flag.Name, "-"); area {
			case "peer", "worker", "reserve", "lease", "failover", "drain", "region":
				err = usagef("--%s is for the workers of a cluster: also give --database", flag.Name)
			}
		})
		return err
	}
	c.OperatorKey = os.Getenv(server.OperatorKeyVariable)
	if c.Worker.Address == "" {
		c.Worker.Address = c.PeerListen
	}
	if c.Worker.Name == "" {
		c.Worker.Name, err = os.Hostname()
	}
	return err
}

func (a *app) watchdogCommand() *cobra.Command {
	return &cobra.Command{
		Use: cluster.WatchdogCommand, Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return cluster.Watch(args[0], a.in) },
	}
}
