package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"torpor/internal/apiv1"
)

// glanceLimit is for requests that a command can do without, so a slow server hangs no shell.
const glanceLimit = 2 * time.Second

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

func (a *app) completeSandboxes(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), glanceLimit)
	defer cancel()
	all, _ := a.allSandboxes(ctx, apiv1.ListSandboxesParams{})
	var choices []cobra.Completion
	for _, sb := range all {
		choices = appendChoice(choices, typed, sb.Name, sb.ID, string(sb.State))
	}
	return choices, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeSnapshots(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), glanceLimit)
	defer cancel()
	all, _ := a.allSnapshots(ctx, apiv1.ListSnapshotsParams{})
	var choices []cobra.Completion
	for _, snapshot := range all {
		choices = appendChoice(choices, typed, snapshot.Name, snapshot.ID, ago(snapshot.CreatedAt))
	}
	return choices, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeThreads(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), glanceLimit)
	defer cancel()
	list, _ := apiv1.Decode[apiv1.ThreadList](a.api.ListThreads(ctx, args[0]))
	var choices []cobra.Completion
	for _, thread := range list.Threads {
		choices = appendChoice(choices, typed, thread.Name, "", ago(thread.LastUsedAt))
	}
	return choices, cobra.ShellCompDirectiveNoFileComp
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
