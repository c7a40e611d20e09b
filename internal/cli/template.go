package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"torpor/internal/base/shell"
	"torpor/internal/base/units"
	"torpor/internal/host/proxy"
	"torpor/internal/template"
	"torpor/internal/template/builtin"
	"torpor/internal/web/apiv1"
)

func (a *app) templateCommands() []*cobra.Command {
	return []*cobra.Command{group("template", "Build and manage what sandboxes start from",
		a.templateBuild(), a.templateList(), a.templateInspect(), a.templateLogs(), a.templateCancel(), a.templateTag(),
		a.templateExport(), a.templateRemove(), a.templateCache())}
}

func (a *app) templateList() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the built-in templates and your team's",
		Example: "  torpor template ls",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			templates, err := a.allTemplates(cmd.Context())
			if err != nil {
				return err
			}
			return a.print(templates, func(t *table) {
				t.row("NAME", "ID", "SIZE", "BUILT", "TAGS", "STATUS")
				for _, item := range templates {
					current := currentBuild(item)
					t.row(item.Name, item.ID, sizeIfKnown(current.SizeBytes), ago(current.FinishedAt),
						strings.Join(slices.Sorted(maps.Keys(item.Tags)), ","), templateStatus(item))
				}
			})
		},
	}
}

// allTemplates returns what it has read so far with an error.
func (a *app) allTemplates(ctx context.Context) (all []apiv1.Template, err error) {
	for params := (apiv1.ListTemplatesParams{}); ; {
		page, err := apiv1.Decode[apiv1.TemplateList](a.api.ListTemplates(ctx, &params))
		all, params.Cursor = append(all, page.Templates...), page.NextCursor
		if err != nil || params.Cursor == "" {
			return all, err
		}
	}
}

// currentBuild returns the build that the bare name means, or else the newest that succeeded.
func currentBuild(t apiv1.Template) apiv1.TemplateBuild {
	id, tagged := t.Tags[template.DefaultTag]
	for _, b := range t.Builds {
		if b.ID == id || (!tagged && b.Status == string(template.Ready)) {
			return b
		}
	}
	return apiv1.TemplateBuild{}
}

func sizeIfKnown(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return units.FormatSize(bytes)
}

func templateStatus(t apiv1.Template) string {
	switch {
	case len(t.Builds) == 0:
		return "built on first use"
	case t.Ready && t.Builds[0].Status != string(template.Ready):
		return "ready; newest build " + t.Builds[0].Status
	}
	return t.Builds[0].Status
}

func (a *app) templateInspect() *cobra.Command {
	return &cobra.Command{
		Use:               "inspect TEMPLATE",
		Short:             "Show a template's builds, their tags, and its image's command",
		Example:           "  torpor template inspect web",
		Args:              wantArgs("TEMPLATE"),
		ValidArgsFunction: completeArgs(a.completeTemplates),
		RunE: func(cmd *cobra.Command, args []string) error {
			item, err := apiv1.Decode[apiv1.Template](a.api.GetTemplate(cmd.Context(), args[0]))
			if err != nil {
				return err
			}
			err = a.print(item, func(t *table) {
				t.row("BUILD", "STATUS", "SIZE", "STARTED", "TAGS", "DETAIL")
				for _, b := range item.Builds {
					tags := slices.DeleteFunc(slices.Sorted(maps.Keys(item.Tags)), func(tag string) bool { return item.Tags[tag] != b.ID })
					t.row(b.ID, b.Status, sizeIfKnown(b.SizeBytes), ago(b.CreatedAt), strings.Join(tags, ","), cmp.Or(b.Error, b.Step, b.Start))
				}
			})
			if err != nil || a.json {
				return err
			}
			_, tag, _ := strings.Cut(strings.ToLower(args[0]), ":")
			return a.printImageCommand(item, tag)
		},
	}
}

// printImageCommand describes the build with that tag, or else the current one.
func (a *app) printImageCommand(item apiv1.Template, tag string) error {
	b := currentBuild(item)
	if i := slices.IndexFunc(item.Builds, func(b apiv1.TemplateBuild) bool { return b.ID == item.Tags[tag] }); i >= 0 {
		b = item.Builds[i]
	}
	text := ""
	for i, args := range [][]string{b.Entrypoint, b.Cmd, b.Healthcheck} {
		if len(args) > 0 {
			text += fmt.Sprintf("\n%-12s %s", []string{"ENTRYPOINT", "CMD", "HEALTHCHECK"}[i], harmless(shell.Join(args)))
		}
	}
	if text == "" {
		return nil
	}
	_, err := fmt.Fprintln(a.out, text)
	return err
}

// chosenBuild returns the build that TEMPLATE [BUILD] names. The default is the newest.
func (a *app) chosenBuild(ctx context.Context, args []string) (apiv1.TemplateBuild, error) {
	if len(args) > 1 {
		return apiv1.Decode[apiv1.TemplateBuild](a.api.GetTemplateBuild(ctx, args[0], args[1]))
	}
	item, err := apiv1.Decode[apiv1.Template](a.api.GetTemplate(ctx, args[0]))
	if err != nil {
		return apiv1.TemplateBuild{}, err
	}
	if len(item.Builds) == 0 {
		return apiv1.TemplateBuild{}, fmt.Errorf("template %s has no builds", item.Name)
	}
	return item.Builds[0], nil
}

func (a *app) templateLogs() *cobra.Command {
	return &cobra.Command{
		Use:               "logs TEMPLATE [BUILD]",
		Short:             "Print the log of the newest build, and follow it until the build ends",
		Example:           "  torpor template logs web",
		Args:              wantArgs("TEMPLATE", "[BUILD]"),
		ValidArgsFunction: completeArgs(a.completeTemplates),
		RunE: func(cmd *cobra.Command, args []string) error {
			b, err := a.chosenBuild(cmd.Context(), args)
			if err != nil {
				return err
			}
			for line, err := range a.buildLog(cmd.Context(), b) {
				if err == nil && a.json {
					err = a.printJSON(line, "")
				} else if err == nil {
					_, err = fmt.Fprintln(a.out, logText(line))
				}
				if err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func (a *app) templateCancel() *cobra.Command {
	return &cobra.Command{
		Use:               "cancel TEMPLATE [BUILD]",
		Short:             "Stop the newest build, unless it has ended",
		Example:           "  torpor template cancel web",
		Args:              wantArgs("TEMPLATE", "[BUILD]"),
		ValidArgsFunction: completeArgs(a.completeTemplates),
		RunE: func(cmd *cobra.Command, args []string) error {
			b, err := a.chosenBuild(cmd.Context(), args)
			if err != nil {
				return err
			}
			return apiv1.Check(a.api.CancelTemplateBuild(cmd.Context(), b.TemplateID, b.ID))
		},
	}
}

func (a *app) templateTag() *cobra.Command {
	return &cobra.Command{
		Use:   "tag TEMPLATE[:TAG] NEW_TAG...",
		Short: "Give more tags to a build",
		Long: `Give more tags to a build. A tag that another build has is moved. A bare name means the tag
"default", so moving that tag changes what new sandboxes start from.`,
		Example: `  torpor template tag web v1
  torpor template tag web:v1 default`,
		Args:              wantArgs("TEMPLATE", "NEW_TAG..."),
		ValidArgsFunction: completeArgs(a.completeTemplates),
		RunE: func(cmd *cobra.Command, args []string) error {
			return apiv1.Check(a.api.TagTemplate(cmd.Context(), args[0], apiv1.TemplateTagRequest{Tags: args[1:]}))
		},
	}
}

func (a *app) templateRemove() *cobra.Command {
	return &cobra.Command{
		Use:               "rm TEMPLATE[:TAG]...",
		Short:             "Delete templates or tags",
		Long:              "Delete templates, or only tags. The sandboxes and snapshots that were made from them go on as they are.",
		Example:           "  torpor template rm web\n  torpor template rm web:v1",
		Args:              wantArgs("TEMPLATE..."),
		ValidArgsFunction: a.completeTemplates,
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, ref := range args {
				if err := apiv1.Check(a.api.DeleteTemplate(cmd.Context(), ref)); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func (a *app) templateCache() *cobra.Command {
	return &cobra.Command{
		Use:   "cache DIR [TEMPLATE...]",
		Short: "Build the built-in templates into a directory, for servers with no internet",
		Long: `Build the built-in templates, or only those named, into a directory. It needs root and no server.
A server that is started with "--template-cache DIR" then downloads nothing.`,
		Example: "  sudo torpor template cache /srv/torpor-templates base docker",
		Args:    wantArgs("DIR", "[TEMPLATE...]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if os.Geteuid() != 0 {
				return errors.New("built-in templates are made in a chroot, which needs root: run this with sudo")
			}
			names := args[1:]
			if len(names) == 0 {
				for _, recipe := range builtin.All() {
					names = append(names, recipe.Name)
				}
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			for _, name := range names {
				if _, err := builtin.Cache(args[0]).Fill(ctx, name, proxy.Outbound{}, a.err); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func (a *app) completeTemplates(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	templates, _ := a.allTemplates(ctx)
	var choices []cobra.Completion
	for _, t := range templates {
		choices = appendChoice(choices, typed, t.Name, t.ID, templateStatus(t))
	}
	return choices, cobra.ShellCompDirectiveNoFileComp
}
