package dockerfile

import (
	"cmp"
	"maps"
	"runtime"
	"slices"
	"strings"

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
	// maxExpandedInAll does the same for many words, each of which is within maxExpanded.
	maxExpandedInAll = 8 * units.MiB
	// maxNesting bounds the recursion of the expander.
	maxNesting = 1000
	// maxReplaced bounds the most that a word with ${NAME//a/b} could grow to on its way.
	maxReplaced = 64 * units.MiB
)

// platformArgs returns the arguments that are declared before the file's first line.
func platformArgs(options Options, target string) map[string]string {
	args := map[string]string{"TARGETSTAGE": cmp.Or(target, "default")}
	for _, side := range []string{"BUILD", "TARGET"} {
		args[side+"PLATFORM"], args[side+"OS"], args[side+"ARCH"] = hostPlatform, "linux", runtime.GOARCH
		args[side+"OSVERSION"], args[side+"VARIANT"] = "", ""
	}
	for name := range args {
		if value, given := options.Args[name]; given {
			args[name] = value
		}
	}
	return args
}

// isProxyArg reports whether a build argument reaches every RUN without an ARG.
func isProxyArg(name string) bool {
	return slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY", "ALL_PROXY"}, strings.ToUpper(name))
}

// variables are what an instruction sees: ENV, and beneath it ARG.
type variables struct {
	escape rune
	args   map[string]string
	// state is nil before the first FROM.
	state *build.State
	// expanded is the File's.
	expanded *int64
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
	word  string
	bytes int64
	// growth is how many times longer the word may get. A replacement may be made for each byte of a value.
	growth   float64
	tooLarge bool
}

func (e *expansion) Get(name string) (string, bool) {
	value, ok := e.get(name)
	e.bytes += int64(len(value))
	if strings.Contains(e.word, "${"+name+"//") {
		e.growth *= float64(len(value) + 1)
	}
	if e.bytes > maxExpanded || e.growth*float64(e.bytes+int64(len(e.word))) > float64(maxReplaced) {
		e.tooLarge = true
		return "", ok
	}
	return value, ok
}

func (e *expansion) Keys() []string { return slices.Collect(maps.Keys(e.args)) }

func (v variables) expand(word string) (string, error) { return v.process(word, false) }

// expandText is for a heredoc, in which quotes are plain text.
func (v variables) expandText(text string) (string, error) { return v.process(text, true) }

func (v variables) process(word string, keepQuotes bool) (string, error) {
	if strings.Count(word, "${") > maxNesting {
		return "", sandbox.Errorf(sandbox.TooLarge, "one word may use at most %d variables", maxNesting)
	}
	lexer := shell.NewLex(v.escape)
	lexer.SkipProcessQuotes = keepQuotes
	source := &expansion{variables: v, word: word, growth: 1}
	result, _, err := lexer.ProcessWord(word, source)
	if err != nil {
		return "", sandbox.Errorf(sandbox.Invalid, "%.300v", err)
	}
	if source.tooLarge || int64(len(result)) > maxExpanded {
		return "", sandbox.Errorf(sandbox.TooLarge, "its variables expand to more than %s", units.FormatSize(maxExpanded))
	}
	*v.expanded += int64(len(result))
	if *v.expanded > maxExpandedInAll {
		return "", sandbox.Errorf(sandbox.TooLarge, "the Dockerfile's variables expand to more than %s in all", units.FormatSize(maxExpandedInAll))
	}
	return result, nil
}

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
