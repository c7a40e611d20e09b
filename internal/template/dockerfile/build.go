package dockerfile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"torpor/internal/sandbox"
	"torpor/internal/template/build"
)

// run is one build of a File.
type run struct {
	*File
	builder    *build.Builder
	contextDir string
	built      map[*stage]variables
	step, of   int
}

// Plan returns the build of the file. contextDir may be empty unless UsesContext.
func (f *File) Plan(contextDir string) build.Plan {
	return func(ctx context.Context, builder *build.Builder) (build.State, error) {
		r := &run{File: f, builder: builder, contextDir: contextDir, built: map[*stage]variables{}}
		for _, s := range f.stages {
			r.of += 1 + len(s.Commands)
		}
		for _, s := range f.stages {
			if err := r.stage(ctx, s); err != nil {
				return build.State{}, err
			}
		}
		return *r.built[f.stages[len(f.stages)-1]].state, nil
	}
}

func (r *run) begin(location []parser.Range, code string) {
	r.step++
	name, rest, _ := strings.Cut(strings.Join(strings.Fields(code), " "), " ")
	r.builder.Log.Step(strconv.Itoa(r.step), fmt.Sprintf("Step %d/%d, line %d: %s %s", r.step, r.of, lineOf(location), strings.ToUpper(name), rest))
}

func (r *run) stage(ctx context.Context, s *stage) (err error) {
	r.begin(s.Location, "FROM "+s.image)
	scope := variables{escape: r.escape, args: map[string]string{}, state: &build.State{}}
	if s.parent != nil {
		*scope.state = r.built[s.parent].state.Clone()
		maps.Copy(scope.args, r.built[s.parent].args)
	} else if *scope.state, err = r.builder.From(ctx, s.image); err != nil {
		return err
	}
	for _, command := range s.Commands {
		r.begin(command.Location(), fmt.Sprint(command))
		if err := r.command(ctx, s, scope, command); err != nil {
			return err
		}
	}
	r.built[s] = scope
	return nil
}

func (r *run) command(ctx context.Context, s *stage, scope variables, command instructions.Command) error {
	if arg, ok := command.(*instructions.ArgCommand); ok {
		return r.declare(scope, arg)
	}
	if words, ok := command.(instructions.SupportsSingleWordExpansion); ok {
		if err := words.Expand(scope.expand); err != nil {
			return err
		}
	}
	state := scope.state
	switch command := command.(type) {
	case *instructions.EnvCommand:
		for _, pair := range command.Env {
			state.Env[pair.Key] = pair.Value
		}
		return sandbox.ValidateEnv(state.Env)
	case *instructions.UserCommand:
		state.User = command.User
	case *instructions.ShellCommand:
		state.Shell = command.Shell
	case *instructions.WorkdirCommand:
		return r.builder.MakeWorkdir(ctx, state, command.Path)
	case *instructions.RunCommand:
		return r.run(ctx, scope, command)
	case *instructions.CopyCommand:
		return r.copy(ctx, s, scope, command)
	case *instructions.AddCommand:
		return r.add(ctx, scope, command)
	case *instructions.CmdCommand, *instructions.EntrypointCommand:
		r.builder.Log.Notef(build.LevelWarn, "A sandbox has no main process, so this is not run. Use --start for a server.")
	}
	// What is left only describes the image: LABEL, MAINTAINER and EXPOSE.
	return nil
}

func (r *run) run(ctx context.Context, scope variables, command *instructions.RunCommand) error {
	state := scope.state
	step := build.Command{
		Args: command.CmdLine, User: cmp.Or(state.User, build.Root), Dir: cmp.Or(state.Workdir, "/"), Env: map[string]string{},
		NoInternet: instructions.GetNetwork(command) == instructions.NetworkNone,
	}
	for name := range scope.args {
		step.Env[name], _ = scope.get(name)
	}
	if len(instructions.GetMounts(command)) > 0 {
		r.builder.Log.Notef(build.LevelWarn, "Cache mounts are ignored: what the command leaves there stays in the template.")
	}
	if command.PrependShell {
		line, isScript := shellLine(command.ShellDependantCmdLine)
		step.Args = []string{"/bin/sh", "-c", line}
		if isScript {
			step.Args, step.Script = nil, line
		} else if len(state.Shell) > 0 {
			step.Args = append(slices.Clone(state.Shell), line)
		}
	}
	if len(step.Args) == 0 && step.Script == "" {
		return sandbox.Errorf(sandbox.Invalid, "RUN has no command")
	}
	return r.builder.Run(ctx, state, step)
}

// shellLine puts a command's heredocs back for the shell to read. A heredoc that stands alone is
// itself the command, or a script if it names an interpreter.
func shellLine(command instructions.ShellDependantCmdLine) (line string, isScript bool) {
	line = strings.Join(command.CmdLine, " ")
	if len(command.Files) == 1 && parser.MustParseHeredoc(line) != nil {
		text := command.Files[0].Data
		if command.Files[0].Chomp {
			text = parser.ChompHeredocContent(text)
		}
		return text, strings.HasPrefix(text, "#!")
	}
	parts := []string{line}
	for _, heredoc := range command.Files {
		parts = append(parts, heredoc.Data+heredoc.Name)
	}
	return strings.Join(parts, "\n"), false
}

func (r *run) copy(ctx context.Context, s *stage, scope variables, command *instructions.CopyCommand) error {
	step := build.Copy{Patterns: command.SourcePaths, To: scope.state.Path(command.DestPath), Owner: command.Chown, Mode: command.Chmod}
	if err := r.copyHeredocs(ctx, scope, command.SourceContents, step); err != nil || len(step.Patterns) == 0 {
		return err
	}
	if command.From == "" {
		return r.copyContext(ctx, scope, step)
	}
	if source := s.sources[command.From]; source != nil {
		return r.builder.CopyFromStage(ctx, scope.state, *r.built[source].state, step)
	}
	source, err := r.builder.From(ctx, command.From)
	if err != nil {
		return err
	}
	return r.builder.CopyFromStage(ctx, scope.state, source, step)
}

func (r *run) copyContext(ctx context.Context, scope variables, step build.Copy) error {
	if r.contextDir == "" {
		return sandbox.Errorf(sandbox.Invalid, "the build has no context to copy from")
	}
	return r.builder.CopyFiles(ctx, scope.state, r.contextDir, step)
}

func (r *run) copyHeredocs(ctx context.Context, scope variables, heredocs []instructions.SourceContent, step build.Copy) (err error) {
	for _, heredoc := range heredocs {
		if heredoc.Expand {
			if heredoc.Data, err = scope.expandText(heredoc.Data); err != nil {
				return err
			}
		}
		if err := r.builder.CopyText(ctx, scope.state, heredoc.Path, heredoc.Data, step); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) add(ctx context.Context, scope variables, command *instructions.AddCommand) error {
	step := build.Copy{To: scope.state.Path(command.DestPath), Owner: command.Chown, Mode: command.Chmod}
	if err := r.copyHeredocs(ctx, scope, command.SourceContents, step); err != nil {
		return err
	}
	// Unless told otherwise, local archives are unpacked and downloaded ones are not.
	step.Unpack = command.Unpack != nil && *command.Unpack
	var local []string
	for _, source := range command.SourcePaths {
		if !isURL(source) {
			local = append(local, source)
		} else if err := r.builder.Download(ctx, scope.state, source, command.Checksum, step); err != nil {
			return err
		}
	}
	if len(local) == 0 {
		return nil
	}
	if command.Checksum != "" {
		return sandbox.Errorf(sandbox.Invalid, "--checksum applies only to downloads")
	}
	step.Patterns, step.Unpack = local, command.Unpack == nil || *command.Unpack
	return r.copyContext(ctx, scope, step)
}
