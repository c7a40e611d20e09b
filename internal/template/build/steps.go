package build

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
)

const maxSteps = 500

// Steps is a build as E2B's SDKs describe it. Unlike a Dockerfile's, its commands run in a login
// shell, as DefaultUser, in that user's home, and what it copies is that user's.
type Steps struct {
	// At most one is set. With neither, the build starts from the base template.
	FromImage, FromTemplate string
	Steps                   []Step
}

// Step is one of Steps.
type Step struct {
	// Type and Args are RUN [line, user], COPY [source, destination, owner, mode],
	// ENV [name, value, ...], WORKDIR [dir] or USER [name].
	Type string
	Args []string
	// Force runs this step and all after it, whatever is cached.
	Force bool
	// Dir holds the files that a COPY's source selected.
	Dir string
}

// Plan checks the steps, and returns their build.
func (s Steps) Plan() (Plan, error) {
	if s.FromImage != "" && s.FromTemplate != "" {
		return nil, sandbox.Errorf(sandbox.Invalid, "give either fromImage or fromTemplate")
	}
	if len(s.Steps) > maxSteps {
		return nil, sandbox.Errorf(sandbox.TooLarge, "a build may have at most %d steps", maxSteps)
	}
	for i, step := range s.Steps {
		if err := step.validate(); err != nil {
			return nil, sandbox.Errorf(sandbox.Invalid, "step %d: %v", i+1, err)
		}
	}
	return s.run, nil
}

func (s Step) arg(i int) string {
	if i < len(s.Args) {
		return s.Args[i]
	}
	return ""
}

func (s Step) validate() error {
	switch strings.ToUpper(s.Type) {
	case "RUN", "WORKDIR", "USER":
		if s.arg(0) == "" {
			return fmt.Errorf("%s needs an argument", s.Type)
		}
	case "ENV":
		if len(s.Args)%2 != 0 {
			return fmt.Errorf("%s needs pairs of a name and a value", s.Type)
		}
	case "COPY":
		if s.arg(0) == "" || s.arg(1) == "" || s.Dir == "" {
			return fmt.Errorf("%s needs a source, a destination and the filesHash of an upload", s.Type)
		}
		_, err := ParseMode(cmp.Or(s.arg(3), "0"))
		return err
	default:
		return fmt.Errorf("%.40q is not supported: use RUN, COPY, ENV, WORKDIR or USER", s.Type)
	}
	return nil
}

func (s Steps) run(ctx context.Context, b *Builder) (state State, err error) {
	b.Log.Step(FirstStep, "FROM "+cmp.Or(s.FromImage, s.FromTemplate, "base"))
	if s.FromImage != "" {
		state, err = b.FromImage(ctx, s.FromImage)
		state.User, state.Workdir = "", ""
	} else {
		state, err = b.FromTemplate(ctx, cmp.Or(s.FromTemplate, "base"))
	}
	if err != nil {
		return state, err
	}
	if err := b.provide(ctx, &state); err != nil {
		return state, err
	}
	if err := b.EnsureUser(ctx, &state, DefaultUser); err != nil {
		return state, err
	}
	if err := b.openUp(ctx, &state); err != nil {
		return state, err
	}
	if len(state.Config.OnBuild) > 0 {
		b.Log.Notef(LevelWarn, "The image's ONBUILD instructions are not run, as on E2B. A build from a Dockerfile with `torpor template build` runs them.")
		state.Config.OnBuild = nil
	}
	state.User = cmp.Or(state.User, DefaultUser)
	for i, step := range s.Steps {
		step.Type = strings.ToUpper(step.Type)
		b.Log.Step(strconv.Itoa(i+1), fmt.Sprintf("Step %d/%d: %s", i+1, len(s.Steps), step.title()))
		b.SkipCache = b.SkipCache || step.Force
		if err := step.run(ctx, b, &state); err != nil {
			return state, err
		}
	}
	b.Log.Step(LastStep, "Open /code and /usr/local to every user")
	err = b.openUp(ctx, &state)
	return state, err
}

// title leaves out the arguments that only say as whom, or with which mode.
func (s Step) title() string {
	switch s.Type {
	case "RUN":
		return "RUN " + s.arg(0)
	case "COPY":
		return "COPY " + s.arg(0) + " " + s.arg(1)
	}
	return s.Type + " " + strings.Join(s.Args, " ")
}

func (s Step) run(ctx context.Context, b *Builder, state *State) error {
	switch s.Type {
	case "RUN":
		user := cmp.Or(s.arg(1), state.User)
		if _, err := b.Account(*state, user); sandbox.KindOf(err) == sandbox.NotFound { // The first words are E2B's, which programs match.
			return sandbox.Errorf(sandbox.NotFound, "failed to run command '%.200s': command failed: unauthenticated: invalid username: '%.100s': %v", s.arg(0), user, err)
		}
		return b.Run(ctx, state, Command{Line: s.arg(0), User: user, Dir: state.Workdir})
	case "USER":
		state.User = s.arg(0)
		return b.EnsureUser(ctx, state, state.User)
	case "WORKDIR":
		return b.MakeWorkdir(ctx, state, s.arg(0))
	}
	account, err := b.Account(*state, state.User)
	if err != nil {
		return err
	}
	if s.Type == "ENV" {
		return setEnv(state, account, s.Args)
	}
	to := State{Workdir: cmp.Or(state.Workdir, account.Home)}.Path(s.arg(1))
	source, selects := fixedPart(s.Dir, s.arg(0))
	if selects {
		to += "/"
	}
	return b.CopyFiles(ctx, state, s.Dir, Copy{Patterns: []string{source}, To: to, Owner: cmp.Or(s.arg(2), state.User), Mode: s.arg(3)})
}

// fixedPart returns a pattern up to its first wildcard, and whether it has one. The client has
// sent only the files that match, so all that lies beneath that part is wanted.
func fixedPart(dir, pattern string) (fixed string, selects bool) {
	pattern = path.Join("/", strings.ReplaceAll(pattern, `\`, "/"))
	wildcard := strings.IndexAny(pattern, "*?[{")
	if wildcard < 0 {
		return pattern, false
	}
	if tree, err := layer.Open(dir); err == nil {
		defer tree.Close()
		if _, err := tree.Lstat(pattern); err == nil {
			return pattern, false
		}
	}
	return path.Dir(pattern[:wildcard+1]), true
}

// setEnv expands the variables that are known, as in PATH=/opt/bin:$PATH, and leaves any other
// dollar sign as it is.
func setEnv(state *State, account Account, pairs []string) error {
	for pair := range slices.Chunk(pairs, 2) {
		expanded := 0
		state.Env[pair[0]] = variableUse.ReplaceAllStringFunc(pair[1], func(use string) string {
			name := strings.Trim(use, "${}")
			value, ok := state.Variable(name)
			if !ok && name == "HOME" {
				value, ok = account.Home, true
			}
			if !ok || expanded > sandbox.MaxEnvBytes {
				return use
			}
			expanded += len(value)
			return value
		})
		if err := sandbox.ValidateEnv(state.Env); err != nil {
			return err
		}
	}
	return nil
}

var variableUse = regexp.MustCompile(`\$(\w+|\{\w+\})`)
