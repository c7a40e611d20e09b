package dockerfile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"torpor/internal/sandbox"
	"torpor/internal/template/build"
)

// disableTriggersArg is the build argument that skips every ONBUILD.
const disableTriggersArg = "BUILDKIT_DISABLE_ONBUILD"

// run is one build of a File.
type run struct {
	*File
	builder *build.Builder
	built   map[*stage]variables
	// counted holds the stages whose steps are in of.
	counted  map[*stage]bool
	step, of int
}

// Plan is the build of the file.
func (f *File) Plan(ctx context.Context, builder *build.Builder) (build.State, error) {
	for _, warning := range f.warnings {
		builder.Log.Notef(build.LevelWarn, "%s", warning)
	}
	r := &run{File: f, builder: builder, built: map[*stage]variables{}, counted: map[*stage]bool{}}
	for _, s := range f.stages {
		r.count(s)
	}
	if err := r.ensure(ctx, f.stages...); err != nil {
		return build.State{}, err
	}
	return *r.built[f.stages[len(f.stages)-1]].state, nil
}

func (r *run) count(s *stage) {
	if !r.counted[s] {
		r.counted[s] = true
		r.of += 1 + len(s.Commands)
	}
}

// ensure builds those of the stages that are not built yet. Only an ONBUILD asks for one that the target seemed not to need.
func (r *run) ensure(ctx context.Context, stages ...*stage) error {
	for _, s := range stages {
		if _, built := r.built[s]; built {
			continue
		}
		r.count(s)
		if err := r.ensure(ctx, s.needs()...); err != nil {
			return err
		}
		if err := r.stage(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) begin(line int, code string) {
	r.step++
	name, rest, _ := strings.Cut(strings.Join(strings.Fields(code), " "), " ")
	r.builder.Log.Step(strconv.Itoa(r.step), fmt.Sprintf("Step %d/%d, line %d: %s %s", r.step, r.of, line, strings.ToUpper(name), rest))
}

func (r *run) stage(ctx context.Context, s *stage) (err error) {
	r.begin(lineOf(s.Location), "FROM "+s.image)
	scope := variables{escape: r.escape, args: map[string]string{}, state: &build.State{}, expanded: &r.expanded}
	if s.parent != nil {
		*scope.state = r.built[s.parent].state.Clone()
		maps.Copy(scope.args, r.built[s.parent].args)
	} else if *scope.state, err = r.builder.From(ctx, s.image); err != nil {
		return err
	}
	if err := r.triggers(ctx, s, scope); err != nil {
		return err
	}
	for _, command := range s.Commands {
		r.begin(lineOf(command.Location()), fmt.Sprint(command))
		if err := r.command(ctx, s, scope, command); err != nil {
			return err
		}
	}
	r.built[s] = scope
	return nil
}

// triggers runs the ONBUILD instructions of a stage's base, which the stage does not pass on.
func (r *run) triggers(ctx context.Context, s *stage, scope variables) error {
	triggers := scope.state.Config.OnBuild
	scope.state.Config.OnBuild = nil
	if disabled, _ := strconv.ParseBool(r.options.Args[disableTriggersArg]); disabled {
		return nil
	}
	if len(triggers) > MaxInstructions {
		return sandbox.Errorf(sandbox.TooLarge, "the image has more than %d ONBUILD instructions", MaxInstructions)
	}
	var found mistakes
	commands := make([]instructions.Command, len(triggers))
	for i, text := range triggers {
		command, err := parseTrigger(text)
		errs := []error{err}
		if err == nil {
			commands[i], errs = command, append(r.checkCommand(command), s.link(command))
		}
		if err := cmp.Or(errs...); err != nil {
			found.add(lineOf(s.Location), fmt.Errorf("the image's ONBUILD %.100s: %w", text, err))
		}
	}
	r.of += len(commands)
	if err := found.err(); err != nil {
		return err
	}
	if err := r.ensure(ctx, s.needs()...); err != nil {
		return err
	}
	// Whoever made the base wrote these, unless it is a stage of this file.
	if s.parent == nil && len(commands) > 0 {
		if r.builder.Registries.HostCredentials {
			r.builder.Log.Notef(build.LevelInfo, "The base's ONBUILD instructions run without the operator's network and Docker credentials.")
		}
		defer r.builder.Guard()()
	}
	for i, command := range commands {
		r.begin(lineOf(s.Location), "ONBUILD "+triggers[i])
		if err := r.command(ctx, s, scope, command); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) command(ctx context.Context, s *stage, scope variables, command instructions.Command) error {
	if arg, ok := command.(*instructions.ArgCommand); ok {
		return r.declare(scope, arg)
	}
	if words, ok := command.(instructions.SupportsSingleWordExpansion); ok {
		if err := words.Expand(scope.expand); err != nil {
			return sandbox.Errorf(sandbox.Invalid, "%.400v", err)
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
		return nil
	case *instructions.WorkdirCommand:
		return r.builder.MakeWorkdir(ctx, state, command.Path)
	case *instructions.RunCommand:
		return r.run(ctx, s, scope, command)
	case *instructions.CopyCommand:
		return r.copy(ctx, s, scope, command)
	case *instructions.AddCommand:
		return r.add(ctx, s, scope, command)
	}
	return r.describe(s, scope, command)
}

// describe carries out an instruction that changes only the image's configuration.
func (r *run) describe(s *stage, scope variables, command instructions.Command) error {
	config := &scope.state.Config
	arguments := func(line instructions.ShellDependantCmdLine) []string {
		if line.PrependShell {
			return scope.state.InShell(strings.Join(line.CmdLine, " "))
		}
		return line.CmdLine
	}
	switch command := command.(type) {
	case *instructions.ShellCommand:
		config.Shell = command.Shell
	case *instructions.CmdCommand:
		config.Cmd, s.hasCmd = arguments(command.ShellDependantCmdLine), true
	case *instructions.EntrypointCommand:
		config.Entrypoint = arguments(command.ShellDependantCmdLine)
		if !s.hasCmd { // The base's CMD held the arguments of another program.
			config.Cmd = nil
		}
	case *instructions.HealthCheckCommand:
		h := command.Health
		config.Healthcheck = &v1.HealthConfig{Test: h.Test, Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, Retries: h.Retries}
	case *instructions.OnbuildCommand:
		config.OnBuild = append(config.OnBuild, command.Expression)
	case *instructions.StopSignalCommand:
		config.StopSignal = command.Signal
	case *instructions.VolumeCommand:
		for _, dir := range command.Volumes {
			set(&config.Volumes, dir, struct{}{})
		}
		r.builder.Log.Notef(build.LevelInfo, "Nothing is mounted there, since a sandbox keeps all its files. To share the folder, use `torpor create --volume`.")
	case *instructions.LabelCommand:
		for _, pair := range command.Labels {
			set(&config.Labels, pair.Key, pair.Value)
		}
	case *instructions.ExposeCommand:
		ports, err := scope.expand(strings.Join(command.Ports, " "))
		for port := range strings.FieldsSeq(ports) {
			number, protocol, _ := strings.Cut(port, "/")
			set(&config.ExposedPorts, number+"/"+cmp.Or(strings.ToLower(protocol), "tcp"), struct{}{})
		}
		return err
	case *instructions.MaintainerCommand:
		set(&config.Labels, "maintainer", command.Maintainer)
	default:
		return sandbox.Errorf(sandbox.Invalid, "%s is not supported", strings.ToUpper(command.Name()))
	}
	return nil
}

func set[V any](values *map[string]V, key string, value V) {
	if *values == nil {
		*values = map[string]V{}
	}
	(*values)[key] = value
}
