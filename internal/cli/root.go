// Package cli is the torpor command. Each area has a file that returns its commands.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"torpor/internal/base/version"
	"torpor/internal/web/apiv1"
)

const (
	exitFailure = 1
	exitUsage   = 2
	// These two statuses are those of timeout(1), so a command is unlikely to use them itself.
	exitTimedOut = 124
	exitNotRun   = 125

	// passesOnStatus marks a command that exits with the status of a command in a sandbox.
	passesOnStatus = "passes-on-status"
)

// app is what every command shares.
type app struct {
	in       io.Reader
	out, err io.Writer
	// api finds the server at its first request, so a command that makes none needs no server.
	api *apiv1.Client

	// The global flags.
	data string
	json bool
}

// exitCode, as an error, ends the program with that status and no message.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs the command line and returns the exit status.
func Main() int { return run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr) }

func run(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int {
	a := newApp(in, out, errOut)
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	for line := range strings.Lines(err.Error()) {
		a.notef("torpor: %s", line)
	}
	status := exitFailure
	if _, ok := errors.AsType[usageError](err); ok {
		a.notef("See `%s --help`.", cmd.CommandPath())
		status = exitUsage
	}
	if cmd.Annotations[passesOnStatus] != "" {
		return exitNotRun
	}
	return status
}

func newApp(in io.Reader, out, errOut io.Writer) *app {
	a := &app{in: in, out: out, err: errOut}
	a.api = newClient(a.findServer)
	return a
}

func (a *app) rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := group("torpor", "Sandboxes for AI agents that sleep when idle and wake with everything intact")
	root.Long = root.Short + `.

SANDBOX is an id or a name. Durations are like 30s, 5min, 1h30m, 7d, 1w or never, and sizes like 512MiB or 2G.
Commands find the server through --data if it is given, then TORPOR_URL and TORPOR_API_KEY, and then
the data directory that TORPOR_DATA names, or the default one.`
	root.Example = `  ID=$(torpor create --name demo)
  torpor exec demo -- 'echo hello > notes.txt'
  torpor hibernate demo
  torpor exec demo -- cat notes.txt`
	root.Version = version.String()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = checkFlagText
	root.SetIn(a.in)
	root.SetOut(a.out)
	root.SetErr(a.err)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return explainFlag(err) })
	root.PersistentFlags().StringVar(&a.data, "data", "", "the server's data directory `DIR` (default $TORPOR_DATA, or /var/lib/torpor)")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")

	for _, section := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Sandboxes", []*cobra.Command{a.createCommand(), a.listCommand(), a.inspectCommand(), a.eventsCommand(), a.updateCommand(), a.removeCommand()}},
		{"Work inside a sandbox", slices.Concat(a.execCommands(), a.sshCommands(),
			[]*cobra.Command{a.threadCommand(), a.copyCommand(), a.diffCommand(), a.urlCommand(), a.mcpCommand()})},
		{"Sleep and wake", a.lifecycleCommands()},
		{"Snapshots", a.snapshotCommands()},
		{"Templates and volumes", slices.Concat(a.templateCommands(), a.volumeCommands())},
		{"Secrets and the network", []*cobra.Command{a.secretCommand(), a.connectionsCommand()}},
		{"Teams and usage", slices.Concat(a.keyCommands(), a.usageCommands())},
		{"The server", slices.Concat(a.serveCommands(), a.serverCommands(), a.doctorCommands(), a.archiveCommands(),
			[]*cobra.Command{a.workersCommand()}, a.benchCommands())},
	} {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title + ":"})
		for _, cmd := range section.commands {
			cmd.GroupID = section.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(a.watchdogCommand())
	readNumbersAsDecimal(root)
	a.completeByPlaceholder(root)
	addShellCompletion(root)
	return root
}

// otherToolsWords maps other tools' command names to Torpor's. It comes before a guess by spelling, which would
// answer run with rm.
var otherToolsWords = map[string]string{
	"run": "exec", "sh": "exec -it", "shell": "exec -it", "logs": "events or attach", "status": "inspect",
	"start": "create or resume", "wake": "resume", "stop": "pause or hibernate", "sleep": "pause or hibernate", "suspend": "pause or hibernate",
	"restart": "reboot", "clone": "fork", "restore": "rollback or recover", "new": "create", "copy": "cp",
}

// group returns a command that only contains others. Its examples are the first example of each of them.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	var examples []string
	for _, cmd := range commands {
		first, _, _ := strings.Cut(cmd.Example, "\n")
		examples = append(examples, first)
	}
	parent := &cobra.Command{
		Use: name, Short: short, Example: strings.Join(examples, "\n"),
		Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		// Without a RunE, cobra answers a mistyped subcommand with help and status 0.
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			near := cmd.SuggestionsFor(args[0])
			if meant := otherToolsWords[args[0]]; meant != "" && !cmd.HasParent() {
				near = []string{meant}
			}
			if len(near) > 0 {
				return usagef("there is no command %.40q: did you mean %s?", args[0], strings.Join(near, " or "))
			}
			return usagef("there is no command %.40q", args[0])
		},
	}
	parent.AddCommand(commands...)
	return parent
}

// wantArgs checks arguments against their names, such as "SANDBOX", "[PORT]" or "NAME...".
func wantArgs(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
			return usagef("%s is missing", strings.TrimSuffix(names[len(args)], "..."))
		}
		for i, arg := range args {
			if i >= len(names) && (len(names) == 0 || !strings.Contains(names[len(names)-1], "...")) {
				return usagef("unexpected argument %.40q", arg)
			}
			name := strings.Trim(names[min(i, len(names)-1)], "[].")
			switch isRef := !slices.Contains(freeArgs, name); {
			case arg == "" && (isRef || i < len(names)):
				return usagef("%s is empty", name)
			case isRef && (arg == "." || arg == ".."): // In a URL these would lead to another route.
				return usagef("%s cannot be %q", name, arg)
			}
			// The other free arguments are paths, which may hold any bytes.
			if err := checkText(arg); err != nil && (name == "CMD" || !slices.Contains(freeArgs, name)) {
				return usagef("%s: %w", name, err)
			}
		}
		return nil
	}
}

// freeArgs are the arguments that name no record.
var freeArgs = []string{"CMD", "SRC", "DST", "DIR"}
