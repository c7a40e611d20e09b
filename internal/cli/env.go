package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"torpor/internal/base/shell"
	"torpor/internal/base/version"
	"torpor/internal/web/apiv1"
)

func (a *app) serverCommands() []*cobra.Command {
	return []*cobra.Command{a.envCommand(), a.versionCommand()}
}

func (a *app) envCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "env",
		Short:   "Print the variables that point this command and E2B's clients at the server",
		Example: "  eval \"$(sudo torpor env)\"\n  torpor env --data /srv/torpor --json",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			server, err := a.findServer()
			if err != nil {
				return err
			}
			if server.Domain == "" {
				info, err := apiv1.Decode[apiv1.ServerInfo](a.api.GetServer(cmd.Context()))
				if err != nil {
					return err
				}
				server.Domain = info.Domain
			}
			variables := [][2]string{
				{"TORPOR_URL", server.URL},
				{"TORPOR_API_KEY", server.APIKey},
				{"E2B_API_KEY", server.APIKey},
				{"E2B_ACCESS_TOKEN", server.APIKey},
				{"E2B_API_URL", server.URL},
				{"E2B_SANDBOX_URL", server.URL},
				{"E2B_VOLUME_API_URL", server.URL},
				{"E2B_DOMAIN", server.Domain},
			}
			byName := map[string]string{}
			for _, variable := range variables {
				byName[variable[0]] = variable[1]
			}
			return a.print(byName, func(t *table) {
				for _, variable := range variables {
					t.row("export " + variable[0] + "=" + shell.Quote(variable[1]))
				}
			})
		},
	}
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this command, and of the server if one answers",
		Example: "  torpor version",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
			defer cancel()
			info, _ := apiv1.Decode[apiv1.ServerInfo](a.api.GetServer(ctx))
			versions := struct {
				Client string `json:"client"`
				Server string `json:"server,omitempty"`
			}{version.String(), info.Version}
			return a.print(versions, func(t *table) {
				t.row("client", versions.Client)
				if versions.Server != "" {
					t.row("server", versions.Server)
				}
			})
		},
	}
}

func (a *app) urlCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "url SANDBOX PORT",
		Short: "Print the URL of a server inside a sandbox",
		Long: `Print the URL of a server inside a sandbox. A request to it wakes the sandbox.

Unless the sandbox's ports are public, the URL holds a secret, and whoever has it can use that port. It
lasts until your API key is revoked or the sandbox's tokens are rotated. Under --private-ports it has
no secret, and --json gives the header that requests must carry.`,
		Example:           "  curl $(torpor url demo 8000)",
		Args:              wantArgs("SANDBOX", "PORT"),
		ValidArgsFunction: completeArgs(a.completeSandboxes),
		RunE: func(cmd *cobra.Command, args []string) error {
			number, err := strconv.Atoi(args[1])
			if err != nil {
				return usagef("%.40q is not a port: give a number from 1 to 65535", args[1])
			}
			port, err := apiv1.Decode[apiv1.Port](a.api.GetPort(cmd.Context(), args[0], number))
			if err != nil {
				return err
			}
			if port.Private && !a.json {
				a.notef("This port is private: --json shows the header that requests need.")
			}
			return a.printLine(port, port.URL)
		},
	}
}
