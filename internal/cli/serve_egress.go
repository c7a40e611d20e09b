package cli

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"torpor/internal/server"
)

func addServerEgressFlags(serve *cobra.Command, c *server.EgressConfig) {
	flags := serve.Flags()
	flags.StringVar(&c.UpstreamProxy, "upstream-proxy", "",
		"send guests' TCP, image pulls and builds through the HTTP or SOCKS5 proxy at this `URL` (default $"+server.UpstreamProxyVariable+")")
	flags.StringArrayVar(&c.AuthorityFiles, "trust-ca", nil, "have guests, image pulls and builds trust the authorities in this PEM `FILE` (repeatable)")
	flags.BoolVar(&c.SecretsKeyLost, "secrets-key-lost", false, "start although the key to the stored secrets and variables is missing, and go without them")
}

// completeEgress fills in the settings that come from the environment.
func completeEgress(c *server.EgressConfig) {
	c.UpstreamProxy, c.SecretsKey = cmp.Or(c.UpstreamProxy, os.Getenv(server.UpstreamProxyVariable)), os.Getenv(server.SecretsKeyVariable)
}
