package cli

import (
	"github.com/spf13/cobra"

	"torpor/internal/cli/mcp"
)

func (a *app) mcpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "mcp",
		Short: "Serve sandboxes to an agent over the Model Context Protocol",
		Long: `Serve sandboxes to an agent over the Model Context Protocol, on standard input and output. The agent
acts with the key that this command finds, so give it a member key of its own.`,
		Example: `  torpor mcp
  TORPOR_URL=http://127.0.0.1:7700 TORPOR_API_KEY=$(torpor key create agent) torpor mcp`,
		Args: wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error { return mcp.Serve(cmd.Context(), a.api, a.in, a.out) },
	}
}
