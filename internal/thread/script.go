package thread

import (
	_ "embed" // for the prelude
	"maps"
	"slices"
	"strings"

	"torpor/internal/base/shell"
	"torpor/internal/guest/agentclient"
)

//go:embed prelude.sh
var prelude string

// statePath returns where a thread's state is kept. It is in the guest, so that the state is saved even when the
// server is down, and goes back with the files in a rollback.
func statePath(threadID string) string { return "/tmp/.torpor-" + threadID }

func lineOf(command agentclient.Command) string {
	if len(command.Args) > 0 {
		return shell.Join(command.Args)
	}
	return command.Line
}

// wrap returns a command that runs the given one in the state kept at path. The given directory
// and variables are applied on top of that state, and so become part of it.
func wrap(command agentclient.Command, path string) agentclient.Command {
	setUp := []string{"__torpor_file=" + shell.Quote(path), prelude}
	if command.Dir != "" {
		setUp = append(setUp, "cd -- "+shell.Quote(command.Dir)+" || exit")
	}
	for _, name := range slices.Sorted(maps.Keys(command.Env)) {
		setUp = append(setUp, "export "+shell.Quote(name+"="+command.Env[name])+" || exit")
	}
	// The last call saves the state even if the command has replaced the prelude's EXIT trap.
	command.Line = `eval "$__torpor_prelude"; eval ` + shell.Quote(lineOf(command)) + `; { __torpor_save; } 2>/dev/null`
	command.Env = map[string]string{"__torpor_prelude": strings.Join(setUp, "\n")}
	command.Args, command.Dir = nil, ""
	return command
}
