package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"torpor/internal/base/units"
	"torpor/internal/base/version"
	"torpor/internal/server"
	"torpor/internal/web/stall"
)

func (a *app) serveCommands() []*cobra.Command {
	var config server.Config
	var onTimeout string
	retention, stallTimeout := "7d", units.FormatDuration(stall.DefaultTimeout)
	grace, eventRetention := "1h", "30d"
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the server",
		Long: `Run the server, as root. The first start builds the default template and makes an API key.

SIGTERM or Ctrl-C hibernates every sandbox and then exits. After kill -9, sandboxes run on and the
next start adopts them. With --database it is one worker of a cluster, and hands its sandboxes over
to the others when it stops.`,
		Example: `  torpor serve
  torpor serve --data /srv/torpor --listen 0.0.0.0:443 --domain sandboxes.example.com --tls-cert cert.pem --tls-key key.pem`,
		Args: wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if onTimeout != "kill" && onTimeout != "pause" {
				return usagef("--on-timeout takes kill or pause, not %.40q", onTimeout)
			}
			if config.ExpiredRetention, err = units.ParseDuration(retention); err != nil {
				return usagef("--expired-retention: %v", err)
			}
			if config.EventRetention, err = units.ParseDuration(eventRetention); err != nil {
				return usagef("--event-retention: %v", err)
			}
			if config.StallTimeout, err = units.ParseDuration(stallTimeout); err != nil {
				return usagef("--stall-timeout: %v", err)
			}
			if config.TimeoutGrace, err = units.ParseDuration(grace); err != nil {
				return usagef("--timeout-grace: %v", err)
			}
			if err := completeCluster(cmd, &config.ClusterConfig); err != nil {
				return err
			}
			completeEgress(&config.EgressConfig)
			data, err := a.dataDir()
			if err != nil {
				return err
			}
			config.Data, config.PauseOnTimeout, config.Version, config.Output = string(data), onTimeout == "pause", version.String(), a.err
			ctx, stop := untilStopped(cmd.Context())
			defer stop()
			return server.Run(ctx, config)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Listen, "listen", "127.0.0.1:7700", "the `ADDRESS` of the APIs, sandbox ports and dashboard")
	flags.StringVar(&config.Domain, "domain", "", "serve sandbox ports as PORT-ID.`DOMAIN` (default localhost, with the port)")
	flags.StringVar(&config.URL, "url", "", "the server's public `URL`, if a proxy in front of it ends TLS")
	flags.StringVar(&config.TLSCert, "tls-cert", "", "serve HTTPS with this certificate `FILE`, which should cover *.DOMAIN")
	flags.StringVar(&config.TLSKey, "tls-key", "", "the key `FILE` of --tls-cert")
	flags.StringVar(&stallTimeout, "stall-timeout", stallTimeout, "end an upload or a download that has moved no byte for this `DURATION`")
	flags.BoolVar(&config.PrivateE2BPorts, "private-e2b-ports", false,
		"make the ports of new sandboxes from E2B's clients want a secret URL or the traffic token too")
	flags.StringSliceVar(&config.AllowPrivate, "allow-private", nil,
		"let guests, image pulls and webhooks reach this guarded address or `RANGE` (repeatable)")
	flags.StringSliceVar(&config.Guard, "guard", nil, "keep guests, image pulls and webhooks from this `RANGE`, as from private ones (repeatable)")
	flags.StringSliceVar(&config.Resolvers, "dns", nil, "answer guests' DNS from this `ADDRESS` (repeatable; default the host's resolvers)")
	flags.StringVar(&onTimeout, "on-timeout", "kill",
		"the `ACTION` when an E2B client asks for a sandbox to be killed at its timeout: kill expires it, and pause overrules that")
	flags.StringVar(&retention, "expired-retention", retention, "delete expired sandboxes after this `DURATION`")
	flags.StringVar(&eventRetention, "event-retention", eventRetention, "delete events after this `DURATION`, once the meter and webhooks have read them")
	flags.StringVar(&grace, "timeout-grace", grace,
		"past an E2B timeout, let work that no client waits for go on for this `DURATION` after the last request")
	flags.StringSliceVar(&config.RetiredEngines, "retire-engine", nil,
		"never run this `ENGINE` again: its sandboxes keep their files and lose their memory (repeatable)")
	flags.IntVar(&config.PoolSize, "pool", 4,
		"keep `N` guests ready for each template and size that was created, and each size that was woken, twice in 10 minutes")
	flags.BoolVar(&config.NoSpin, "no-spin", false,
		"boot guests that sleep, not spin, during system calls: slower on a quiet host, cheaper on a crowded one")
	addServerEgressFlags(cmd, &config.EgressConfig)
	addTemplateFlags(cmd, &config.TemplateConfig)
	addArchiveFlags(cmd, &config.ArchiveConfig)
	addClusterFlags(cmd, &config.ClusterConfig)
	return []*cobra.Command{cmd}
}

// untilStopped returns a context that a signal ends. Later signals are caught too, so that a second Ctrl-C or a
// closed terminal cannot cut the hibernations short.
func untilStopped(ctx context.Context) (context.Context, context.CancelFunc) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	stoppers := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // nohup ignores SIGHUP.
		stoppers = append(stoppers, syscall.SIGHUP)
	}
	return signal.NotifyContext(ctx, stoppers...)
}
