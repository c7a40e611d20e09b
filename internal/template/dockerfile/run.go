package dockerfile

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"torpor/internal/guest/stepmount"
	"torpor/internal/sandbox"
	"torpor/internal/template/build"
)

func (r *run) run(ctx context.Context, s *stage, scope variables, command *instructions.RunCommand) error {
	state := scope.state
	step := build.Command{
		Args: command.CmdLine, User: cmp.Or(state.User, build.Root), Dir: cmp.Or(state.Workdir, "/"),
		Env: map[string]string{}, PassingEnv: map[string]string{}, NoInternet: instructions.GetNetwork(command) == instructions.NetworkNone,
	}
	for name := range scope.args {
		step.Env[name], _ = scope.get(name)
	}
	for name, value := range r.options.Args {
		if _, declared := scope.get(name); isProxyArg(name) && !declared {
			step.PassingEnv[name] = value
		}
	}
	if instructions.GetNetwork(command) == instructions.NetworkHost || instructions.GetSecurity(command) == instructions.SecurityInsecure {
		r.builder.Log.Notef(build.LevelWarn, "The step runs in a sandbox like any other. It has every privilege there, and none on the host or its network.")
	}
	for _, mount := range instructions.GetMounts(command) {
		if err := r.mount(ctx, s, scope, mount, &step); err != nil {
			return err
		}
	}
	if command.PrependShell {
		line, isScript := shellLine(command.ShellDependantCmdLine)
		step.Args = state.InShell(line)
		if isScript {
			step.Args, step.Script = nil, line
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

// writtenMounts returns a step's mounts with nothing expanded. Unless they are literal, they and the error may yet change.
func writtenMounts(command *instructions.RunCommand) (mounts []*instructions.Mount, literal bool, err error) {
	literal = true
	err = command.Expand(func(word string) (string, error) {
		literal = literal && isLiteral(word)
		return word, nil
	})
	if err != nil {
		return nil, literal, err
	}
	return instructions.GetMounts(command), literal, nil
}

func secretID(mount *instructions.Mount) string {
	return cmp.Or(mount.Source, mount.CacheID, path.Base(mount.Target))
}

func (f *File) checkMount(mount *instructions.Mount) error {
	switch mount.Type {
	case instructions.MountTypeSSH:
		if mount.Required {
			return sandbox.Errorf(sandbox.Invalid, "no SSH agent can be forwarded: pass a key with --secret, and mount it with type=secret")
		}
	case instructions.MountTypeSecret:
		if _, given := f.options.Secrets[secretID(mount)]; mount.Required && !given {
			return sandbox.Errorf(sandbox.Invalid, "the secret %.100q is required: give it with --secret", secretID(mount))
		}
	}
	return nil
}

func (r *run) mount(ctx context.Context, s *stage, scope variables, mount *instructions.Mount, step *build.Command) error {
	if err := r.checkMount(mount); err != nil {
		return err
	}
	made := stepmount.Mount{Target: path.Clean(scope.state.Path(mount.Target)), ReadOnly: mount.ReadOnly, Bytes: mount.SizeLimit}
	// With no target, a secret has a place of its own, and any other mount covers the working directory.
	if isFile := mount.Type == instructions.MountTypeSecret || mount.Type == instructions.MountTypeSSH; made.Target == "/" && !isFile {
		return sandbox.Errorf(sandbox.Invalid, "nothing can be mounted at /: give the mount a target, or the step a WORKDIR")
	}
	source := func(state *build.State, to string) error {
		return r.copyFrom(ctx, s, state, mount.From, build.Copy{Patterns: []string{cmp.Or(mount.Source, "/")}, To: to})
	}
	switch mount.Type {
	case instructions.MountTypeBind:
		return step.Mounts.AddBind(made, source)
	case instructions.MountTypeCache:
		made.Access = accessOf(mount, 0o755)
		if mount.From == "" {
			source = nil
		}
		return step.Mounts.AddCache(made, fmt.Sprint(cmp.Or(mount.CacheID, made.Target), " ", mount.From, " ", mount.Source), source)
	case instructions.MountTypeSecret:
		r.mountSecret(mount, made, step)
	case instructions.MountTypeSSH:
		r.builder.Log.Notef(build.LevelWarn, "No SSH agent is forwarded. If the step needs one, pass a key with --secret instead.")
	default:
		step.Mounts.List = append(step.Mounts.List, made)
	}
	return nil
}

func (r *run) mountSecret(mount *instructions.Mount, made stepmount.Mount, step *build.Command) {
	id := secretID(mount)
	contents, given := r.options.Secrets[id]
	if !given {
		r.builder.Log.Notef(build.LevelWarn, "The step runs without the secret %.100q, which --secret did not give.", id)
		return
	}
	if mount.Env != nil {
		name := cmp.Or(*mount.Env, id)
		step.Env[name], step.PassingEnv[name] = "secret "+id, string(contents)
		if mount.Target == "" {
			return
		}
	}
	if mount.Target == "" {
		made.Target = "/run/secrets/" + path.Base(id)
	}
	made.Access = accessOf(mount, 0o400)
	step.Mounts.AddSecret(made, contents)
}

func accessOf(mount *instructions.Mount, defaultMode uint64) *stepmount.Access {
	var root uint64
	return &stepmount.Access{UID: int(*cmp.Or(mount.UID, &root)), GID: int(*cmp.Or(mount.GID, &root)), Mode: uint32(*cmp.Or(mount.Mode, &defaultMode))}
}
