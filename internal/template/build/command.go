package build

import (
	"cmp"
	"slices"

	"torpor/internal/base/shell"
	"torpor/internal/sandbox"
)

// ImageCommands returns the image's ENTRYPOINT and CMD as a start command, and its HEALTHCHECK as a
// ready command, which is empty if it has none.
func (s State) ImageCommands() (start, ready string, err error) {
	command := slices.Concat(s.Config.Entrypoint, s.Config.Cmd)
	if len(command) == 0 {
		return "", "", sandbox.Errorf(sandbox.Invalid, "the image has no ENTRYPOINT or CMD to start: give the command with --start")
	}
	if check := s.Healthcheck(); len(check) > 0 {
		ready = s.asInDocker(check)
	}
	return s.asInDocker(command), ready, nil
}

// Healthcheck returns the arguments of the image's HEALTHCHECK, if it has one.
func (s State) Healthcheck() []string {
	check := s.Config.Healthcheck
	switch {
	case check == nil || len(check.Test) < 2:
		return nil
	case check.Test[0] == "CMD-SHELL":
		return s.InShell(check.Test[1])
	}
	return check.Test[1:]
}

// InShell returns the arguments that run a line in the image's SHELL.
func (s State) InShell(line string) []string {
	if len(s.Config.Shell) == 0 {
		return []string{"/bin/sh", "-c", line}
	}
	return append(slices.Clone(s.Config.Shell), line)
}

// asInDocker returns a line for a login shell, which may have changed the folder and PATH that the image expects.
func (s State) asInDocker(args []string) string {
	path, _ := s.Variable("PATH")
	return "cd " + shell.Quote(cmp.Or(s.Workdir, "/")) + " && export PATH=" + shell.Quote(path) + " && exec " + shell.Join(args)
}
