package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"torpor/internal/web/apiv1"
)

func (a *app) threadCommand() *cobra.Command {
	return group("thread", "See and remove the threads that `exec --thread` makes", a.threadList(), a.threadLog(), a.threadRemove())
}

func (a *app) threadList() *cobra.Command {
	cmd := a.sandboxCommand("ls", "List a sandbox's threads, without waking it", func(cmd *cobra.Command, ref string) error {
		list, err := apiv1.Decode[apiv1.ThreadList](a.api.ListThreads(cmd.Context(), ref))
		if err != nil {
			return err
		}
		return a.print(list.Threads, func(t *table) {
			t.row("NAME", "COMMANDS", "PENDING", "LAST USED", "DIRECTORY")
			for _, thread := range list.Threads {
				t.row(thread.Name, thread.Commands, thread.Pending, ago(thread.LastUsedAt), thread.Cwd)
			}
		})
	})
	cmd.Aliases, cmd.Example = []string{"list"}, "  torpor thread ls demo"
	return cmd
}

func (a *app) threadLog() *cobra.Command {
	params := apiv1.GetThreadLogParams{Limit: 100}
	cmd := &cobra.Command{
		Use:               "log SANDBOX THREAD",
		Short:             "Show a thread's commands, who ran them, and their output",
		Example:           "  torpor thread log demo build\n  torpor thread log demo build -n 1 --json",
		Args:              wantArgs("SANDBOX", "THREAD"),
		ValidArgsFunction: completeArgs(a.completeSandboxes, a.completeThreads),
		RunE: func(cmd *cobra.Command, args []string) error {
			log, err := apiv1.Decode[apiv1.ThreadLog](a.api.GetThreadLog(cmd.Context(), args[0], args[1], &params))
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(log.Entries, "  ")
			}
			var texts []string
			for _, entry := range log.Entries {
				texts = append(texts, entryText(entry))
			}
			_, err = io.WriteString(a.out, strings.Join(texts, "\n"))
			return err
		},
	}
	cmd.Flags().VarP(countFlag{&params.Limit}, "limit", "n", "show the newest N commands, up to 1000")
	cmd.Flags().Int64Var(&params.Before, "before", 0, "show only those before number `N`")
	return cmd
}

func entryText(entry apiv1.ThreadEntry) string {
	outcome := "not yet seen to end"
	if entry.ExitCode != nil {
		outcome = fmt.Sprintf("exit %d after %s", *entry.ExitCode, entry.EndedAt.Sub(entry.StartedAt).Round(time.Millisecond))
	} else if !entry.EndedAt.IsZero() {
		outcome = "lost"
	}
	return fmt.Sprintf("#%d  %s  %s  %s\n", entry.Seq, entry.StartedAt.Local().Format(time.DateTime), harmless(entry.Key), outcome) +
		harmlessLines("$ ", entry.Command) + when(entry.Truncated, "  [earlier output was not kept]\n") + harmlessLines("  ", entry.Output)
}

// harmlessLines is harmless for text that keeps its line breaks and tabs. The prefix on each line stops a
// command's output from looking like an entry of the log.
func harmlessLines(prefix, text string) string {
	var shown strings.Builder
	for line := range strings.Lines(text) {
		fields := strings.Split(strings.TrimRight(line, "\r\n"), "\t")
		for i, field := range fields {
			fields[i] = harmless(field)
		}
		shown.WriteString(prefix + strings.Join(fields, "\t") + "\n")
	}
	return shown.String()
}

func (a *app) threadRemove() *cobra.Command {
	return &cobra.Command{
		Use:               "rm SANDBOX THREAD...",
		Aliases:           []string{"delete"},
		Short:             "Forget a thread's directory, variables and history",
		Example:           "  torpor thread rm demo build",
		Args:              wantArgs("SANDBOX", "THREAD..."),
		ValidArgsFunction: completeArgs(a.completeSandboxes, a.completeThreads),
		RunE: func(cmd *cobra.Command, args []string) error {
			return forEach(args[1:], func(name string) error { return apiv1.Check(a.api.DeleteThread(cmd.Context(), args[0], name)) })
		},
	}
}
