package cli

import (
	"github.com/spf13/cobra"

	"torpor/internal/base/units"
	"torpor/internal/server"
	"torpor/internal/template"
	"torpor/internal/template/builtin"
	"torpor/internal/template/layer"
)

func addTemplateFlags(serve *cobra.Command, config *server.TemplateConfig) {
	serve.Flags().StringVar(&config.TemplateCache, "template-cache", "", "take built-in templates from this `DIR`, and keep them there")
	serve.Flags().StringVar(&config.DefaultTemplate, "default-template", builtin.Base, "the built-in `TEMPLATE` of a sandbox that names none")
	serve.Flags().Var(sizeFlag{&config.TemplateMaxBytes}, "template-max-size",
		withDefault("the most that one build may unpack or write", units.FormatSize(layer.DefaultMaxBytes)))
	serve.Flags().Var(countFlag{&config.MaxTemplates}, "max-templates", withDefault("how many templates each team may have", template.DefaultMaxTemplates))
}
