package dockerfile

import (
	"maps"
	"runtime"
	"slices"
	"strings"
	"unicode"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/template/build"
)

const (
	hostPlatform = "linux/" + runtime.GOARCH

	// maxExpanded stops variables that double each other from filling memory.
	maxExpanded = 512 * units.KiB
	// maxNesting bounds the recursion of the expander.
	maxNesting = 1000
)

func platformArgs() map[string]string {
	args := map[string]string{}
	for _, side := range []string{"BUILD", "TARGET"} {
		args[side+"PLATFORM"], args[side+"OS"], args[side+"ARCH"], args[side+"VARIANT"] = hostPlatform, "linux", runtime.GOARCH, ""
	}
	return args
}

// variables are what an instruction sees: ENV, and beneath it ARG.
type variables struct {
	escape rune
	args   map[string]string
	// state is nil before the first FROM.
	state *build.State
}

func (v variables) get(name string) (string, bool) {
	if v.state != nil {
		if value, ok := v.state.Variable(name); ok {
			return value, true
		}
	}
	value, ok := v.args[name]
	return value, ok
}

// expansion serves the variables to one expansion, until they add up to too much.
type expansion struct {
	variables
	bytes int64
}

func (e *expansion) Get(name string) (string, bool) {
	value, ok := e.get(name)
	e.bytes += int64(len(value))
	if e.bytes > maxExpanded {
		return "", ok
	}
	return value, ok
}

func (e *expansion) Keys() []string { return slices.Collect(maps.Keys(e.args)) }

func (v variables) expand(word string) (string, error) { return v.process(word, false) }

// expandText is for a heredoc, in which quotes are plain text.
func (v variables) expandText(text string) (string, error) { return v.process(text, true) }

func (v variables) process(word string, keepQuotes bool) (string, error) {
	if err := checkExpandable(word); err != nil {
		return "", err
	}
	lexer := shell.NewLex(v.escape)
	lexer.SkipProcessQuotes = keepQuotes
	source := &expansion{variables: v}
	result, _, err := lexer.ProcessWord(word, source)
	if err != nil {
		return "", sandbox.Errorf(sandbox.Invalid, "%.300v", err)
	}
	if source.bytes > maxExpanded || int64(len(result)) > maxExpanded {
		return "", sandbox.Errorf(sandbox.TooLarge, "its variables expand to more than %s", units.FormatSize(maxExpanded))
	}
	return result, nil
}

// checkExpandable refuses ${NAME//a/b}, whose result can be the product of its parts' sizes.
func checkExpandable(word string) error {
	parts := strings.Split(word, "${")
	if len(parts) > maxNesting {
		return sandbox.Errorf(sandbox.TooLarge, "one word may use at most %d variables", maxNesting)
	}
	for _, part := range parts[1:] {
		if strings.HasPrefix(strings.TrimLeftFunc(part, isNameRune), "//") {
			return sandbox.Errorf(sandbox.Invalid, "${NAME//a/b} is not supported: replace text in a RUN step")
		}
	}
	return nil
}

func isNameRune(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

// declare gives each ARG the value from the command line, or else its default, or else the one
// that it has before the first FROM.
func (f *File) declare(scope variables, command *instructions.ArgCommand) error {
	for _, arg := range command.Args {
		value, ok := f.options.Args[arg.Key]
		switch {
		case ok:
		case arg.Value != nil:
			var err error
			if value, err = scope.expand(*arg.Value); err != nil {
				return err
			}
		default:
			if value, ok = f.globals[arg.Key]; !ok {
				continue
			}
		}
		scope.args[arg.Key] = value
		if err := sandbox.ValidateEnv(scope.args); err != nil {
			return err
		}
	}
	return nil
}
