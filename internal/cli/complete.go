package cli

import (
	"context"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"torpor/internal/web/apiv1"
)

// completionTimeout bounds the requests that a command can do without, so that a slow server does not hang the shell.
const completionTimeout = 2 * time.Second

var localPlaceholder = regexp.MustCompile(`FILE|DIR|PATH|IMAGE`)

var completionExamples = map[string]string{
	"bash":       "  source <(torpor completion bash)",
	"zsh":        "  source <(torpor completion zsh)",
	"fish":       "  torpor completion fish | source",
	"powershell": "  torpor completion powershell | Out-String | Invoke-Expression",
}

// addShellCompletion adds cobra's completion command, with shorter help.
func addShellCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	parent, _, _ := root.Find([]string{"completion"})
	shells := parent.Commands()
	for _, shell := range shells {
		shell.Short, shell.Long, shell.Example = "Print the completion script for "+shell.Name(), "", completionExamples[shell.Name()]
	}
	root.RemoveCommand(parent)
	root.AddCommand(group("completion", "Complete commands, flags, ids and names in your shell", shells...))
}

// completeArgs completes each argument with the function at its position.
func completeArgs(byPosition ...cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) >= len(byPosition) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return byPosition[len(args)](cmd, args, typed)
	}
}

// completeFrom offers the records that list fetches. If the server is slow or away, it offers none.
func completeFrom[T any](
	cmd *cobra.Command, typed string, list func(context.Context) []T, describe func(T) (name, id, description string),
) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	var choices []cobra.Completion
	for _, record := range list(ctx) {
		name, id, description := describe(record)
		choices = appendChoice(choices, typed, name, id, harmless(description))
	}
	return choices, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeSandboxes(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return completeFrom(cmd, typed, func(ctx context.Context) []apiv1.Sandbox {
		all, _ := a.allSandboxes(ctx, apiv1.ListSandboxesParams{})
		return all
	}, func(sb apiv1.Sandbox) (string, string, string) { return sb.Name, sb.ID, string(sb.State) })
}

// completePlaces completes an argument of cp. It leaves what could be a local file to the shell, and otherwise
// offers SANDBOX:.
func (a *app) completePlaces(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if local, _ := filepath.Glob(typed + "*"); len(local) > 0 || strings.ContainsAny(typed, "/:~") {
		return nil, cobra.ShellCompDirectiveDefault
	}
	choices, _ := a.completeSandboxes(cmd, args, typed)
	for i, choice := range choices {
		choices[i] = strings.Replace(choice, "\t", ":\t", 1)
	}
	return choices, cobra.ShellCompDirectiveNoSpace
}

func (a *app) completeSnapshots(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return completeFrom(cmd, typed, func(ctx context.Context) []apiv1.Snapshot {
		all, _ := a.allSnapshots(ctx, apiv1.ListSnapshotsParams{})
		return all
	}, func(s apiv1.Snapshot) (string, string, string) { return s.Name, s.ID, ago(s.CreatedAt) })
}

func (a *app) completeThreads(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return completeFrom(cmd, typed, func(ctx context.Context) []apiv1.Thread {
		list, _ := apiv1.Decode[apiv1.ThreadList](a.api.ListThreads(ctx, args[0]))
		return list.Threads
	}, func(t apiv1.Thread) (string, string, string) { return t.Name, "", ago(t.LastUsedAt) })
}

func (a *app) completeVolumes(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return completeFrom(cmd, typed, func(ctx context.Context) []apiv1.Volume {
		list, _ := apiv1.Decode[apiv1.VolumeList](a.api.ListVolumes(ctx))
		return list.Volumes
	}, func(v apiv1.Volume) (string, string, string) { return v.Name, v.ID, ago(v.CreatedAt) })
}

func (a *app) completeKeys(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return completeFrom(cmd, typed, func(ctx context.Context) []apiv1.Key {
		list, _ := apiv1.Decode[apiv1.KeyList](a.api.ListKeys(ctx, nil))
		return slices.DeleteFunc(list.Keys, func(key apiv1.Key) bool { return !key.RevokedAt.IsZero() })
	}, func(key apiv1.Key) (string, string, string) { return "", key.ID, key.Team + " " + key.Name })
}

func (a *app) completeTeams(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return completeFrom(cmd, typed, func(ctx context.Context) []apiv1.Team {
		list, _ := apiv1.Decode[apiv1.TeamList](a.api.ListTeams(ctx))
		return list.Teams
	}, func(team apiv1.Team) (string, string, string) { return team.Name, "", "" })
}

func (a *app) completeWebhooks(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return completeFrom(cmd, typed, func(ctx context.Context) []apiv1.Webhook {
		list, _ := apiv1.Decode[apiv1.WebhookList](a.api.ListWebhooks(ctx))
		return list.Webhooks
	}, func(hook apiv1.Webhook) (string, string, string) { return "", hook.ID, hook.URL })
}

// completeByPlaceholder chooses a completion for each flag and first argument that has none, by its placeholder in
// the help. Paths are left to the shell.
func (a *app) completeByPlaceholder(cmd *cobra.Command) {
	byPlaceholder := map[string]cobra.CompletionFunc{
		"[SANDBOX]": a.completeSandboxes, "SNAPSHOT": a.completeSnapshots, "TEMPLATE": a.completeTemplates, "TEAM": a.completeTeams,
		"VOLUME...": a.completeVolumes, "KEY-ID": a.completeKeys, "WEBHOOK-ID": a.completeWebhooks,
	}
	choose := func(placeholder string) cobra.CompletionFunc {
		if complete := byPlaceholder[placeholder]; complete != nil {
			return complete
		}
		if localPlaceholder.MatchString(placeholder) {
			return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
		}
		return cobra.NoFileCompletions
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		placeholder, _ := pflag.UnquoteUsage(flag)
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, choose(placeholder)) // It fails for a flag that has its own.
	})
	if _, arguments, _ := strings.Cut(cmd.Use, " "); cmd.ValidArgsFunction == nil && !cmd.HasSubCommands() {
		cmd.ValidArgsFunction = choose(arguments)
	}
	for _, child := range cmd.Commands() {
		a.completeByPlaceholder(child)
	}
}

// appendChoice offers a record once: by its name if that fits what was typed, or else by its id.
func appendChoice(choices []cobra.Completion, typed, name, id, description string) []cobra.Completion {
	for _, ref := range []string{name, id} {
		if ref != "" && strings.HasPrefix(ref, typed) {
			return append(choices, cobra.CompletionWithDesc(harmless(ref), description))
		}
	}
	return choices
}
