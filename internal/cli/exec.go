package cli

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"torpor/internal/base/shell"
	"torpor/internal/web/apiv1"
)

func (a *app) execCommands() []*cobra.Command {
	return []*cobra.Command{a.execCommand(), a.psCommand(), a.attachCommand(), a.killCommand()}
}

func (a *app) execCommand() *cobra.Command {
	var request apiv1.CommandRequest
	var tty bool
	s := &session{app: a}
	cmd := &cobra.Command{
		Use:   "exec SANDBOX [flags] -- CMD...",
		Short: "Run a command in a sandbox, waking it if need be",
		Long: `Run a command in a sandbox, waking it if need be. One argument is a shell line; more are a program and
its arguments. With -it and no command, you get a shell. What the command starts with & runs on after it.

torpor exits as the command did, with 124 if --timeout ended it, and with 125 if torpor itself failed.
Ctrl-C is passed to the command, a second one kills it, and a third leaves. --json prints the stream of
events. What a slow pipe has yet to take is held in a temporary file, up to 1GiB.`,
		Example: `  torpor exec demo -- python3 --version
  torpor exec demo -- 'nohup python3 -m http.server 8000 > server.log 2>&1 &'
  torpor exec demo -it
  torpor exec demo -i -- 'wc -l' < data.csv
  torpor exec demo --thread build -- 'cd project && export MODE=release'
  pid=$(torpor exec demo -d -- ./train.sh)`,
		Annotations:       map[string]string{passesOnStatus: "yes"},
		Args:              wantArgs("SANDBOX", "[CMD...]"),
		ValidArgsFunction: completeArgs(a.completeSandboxes),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch command := args[1:]; {
			case cmd.ArgsLenAtDash() == 0:
				return usagef("SANDBOX is missing: it goes before the --")
			case len(command) == 0 && !tty:
				return usagef("the command is missing: put it after --, or use -it for a shell")
			case len(command) == 1:
				request.Line = command[0]
			default:
				request.Args = command
			}
			if tty {
				request.Terminal = a.terminalSize()
			}
			s.sandbox, request.Stdin = args[0], s.interactive
			start := func(ctx context.Context) (*http.Response, error) { return a.api.StartCommand(ctx, s.sandbox, request) }
			if request.Background {
				return a.printStarted(start(cmd.Context()))
			}
			s.hangUp, s.whole = tty, !tty
			return s.run(cmd.Context(), start)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVarP(&s.interactive, "interactive", "i", false, "pass standard input to the command")
	flags.BoolVarP(&tty, "tty", "t", false, "give the command a terminal")
	flags.BoolVarP(&request.Background, "detach", "d", false, "print the command's pid and leave it running; see attach")
	flags.StringVarP(&request.User, "user", "u", "", "run as this `USER` (default the template's)")
	flags.StringVarP(&request.Cwd, "cwd", "w", "", "run in this `DIR` (default the template's, or the user's home)")
	flags.VarP(variablesFlag{&request.Env}, "env", "e", "set a variable, to your own value of it if none is given; repeatable")
	flags.Var(durationFlag{&request.Timeout}, "timeout", withDefault("kill the command and its children after this long", "never"))
	flags.StringVar(&request.Thread, "thread", "", "run in the thread of this `NAME`, which keeps its directory, variables and history")
	s.addFlags(cmd)
	refuseEmpty(cmd, "user", "cwd", "thread")
	_ = cmd.RegisterFlagCompletionFunc("thread", a.completeThreads)
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if strings.HasPrefix(err.Error(), "unknown") {
			return usagef("%w: if it is the command's, put -- before the command", err)
		}
		return explainFlag(err)
	})
	return cmd
}

func (a *app) printStarted(response *http.Response, err error) error {
	event, err := apiv1.Decode[apiv1.CommandEvent](response, err)
	if err != nil {
		return err
	}
	if event.Error != nil {
		return event.Error.Err()
	}
	return a.printLine(event, strconv.Itoa(event.PID))
}

func (a *app) attachCommand() *cobra.Command {
	var params apiv1.AttachCommandParams
	s := &session{app: a, watching: true}
	cmd := &cobra.Command{
		Use:   "attach SANDBOX PID",
		Short: "Print a command's output so far, follow it, and exit as it does",
		Long: `Print a command's output so far, follow it, and exit as it does. This also works once the command has
ended. A sandbox keeps only the end of a long output, and says how much is missing.
Ctrl-C leaves the command running, unless -i is given.`,
		Example:           "  torpor attach demo 42\n  torpor attach demo 42 --offset 10240",
		Annotations:       map[string]string{passesOnStatus: "yes"},
		Args:              wantArgs("SANDBOX", "PID"),
		ValidArgsFunction: completeArgs(a.completeSandboxes),
		RunE: func(cmd *cobra.Command, args []string) error {
			s.sandbox, s.watching = args[0], !s.interactive
			return s.run(cmd.Context(), func(ctx context.Context) (*http.Response, error) {
				return a.api.AttachCommand(ctx, args[0], args[1], &params)
			})
		},
	}
	cmd.Flags().BoolVarP(&s.interactive, "interactive", "i", false, "pass standard input and Ctrl-C to the command")
	cmd.Flags().Int64Var(&params.Offset, "offset", 0, "skip the first `N` bytes of output")
	s.addFlags(cmd)
	return cmd
}

func (a *app) psCommand() *cobra.Command {
	return a.sandboxCommand("ps", "List the commands that are running in a sandbox", func(cmd *cobra.Command, ref string) error {
		list, err := apiv1.Decode[apiv1.CommandList](a.api.ListCommands(cmd.Context(), ref))
		if err != nil {
			return err
		}
		return a.print(list.Commands, func(t *table) {
			t.row("PID", "COMMAND")
			for _, command := range list.Commands {
				t.row(command.PID, shorten(shell.Join(command.Args)))
			}
		})
	})
}

func (a *app) killCommand() *cobra.Command {
	var request apiv1.SignalRequest
	cmd := &cobra.Command{
		Use:               "kill SANDBOX PID",
		Short:             "End a command and all that descends from it",
		Example:           "  torpor kill demo 42\n  torpor kill demo 42 --signal TERM",
		Args:              wantArgs("SANDBOX", "PID"),
		ValidArgsFunction: completeArgs(a.completeSandboxes),
		RunE: func(cmd *cobra.Command, args []string) error {
			return apiv1.Check(a.api.SignalCommand(cmd.Context(), args[0], args[1], request))
		},
	}
	cmd.Flags().StringVarP(&request.Signal, "signal", "s", "KILL", "the `SIGNAL` to send, by name or number")
	return cmd
}
