package cli

import (
	"github.com/spf13/cobra"

	"torpor/internal/server"
)

func addTemplateFlags(serve *cobra.Command, config *server.TemplateConfig) {
	serve.Flags().StringVar(&config.TemplateCache, "template-cache", "", "take built-in templates from this `DIR`, and keep them there")
}
