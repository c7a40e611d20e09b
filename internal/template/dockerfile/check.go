package dockerfile

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"torpor/internal/sandbox"
	"torpor/internal/template/build"
	"torpor/internal/template/layer"
)

const maxMistakesShown = 20

type mistake struct {
	line int
	err  error
}

// mistakes gathers all that is wrong with a file, so that its author learns of them at once.
type mistakes []mistake

func (m *mistakes) add(line int, errs ...error) {
	for _, err := range errs {
		if err != nil {
			*m = append(*m, mistake{line, err})
		}
	}
}

func (m mistakes) err() error {
	if len(m) == 0 {
		return nil
	}
	slices.SortStableFunc(m, func(a, b mistake) int { return a.line - b.line })
	var lines []string
	for _, found := range m[:min(len(m), maxMistakesShown)] {
		lines = append(lines, fmt.Sprintf("Dockerfile line %d: %.400v", found.line, found.err))
	}
	if len(m) > maxMistakesShown {
		lines = append(lines, fmt.Sprintf("and %d more", len(m)-maxMistakesShown))
	}
	return sandbox.Errorf(sandbox.Invalid, "%s", strings.Join(lines, "\n"))
}

// dropInvalid notes and removes the instructions that do not parse. It reports whether the stages
// are whole enough for the other checks.
func (m *mistakes) dropInvalid(file *parser.Node) (whole bool) {
	whole = true
	file.Children = slices.DeleteFunc(file.Children, func(node *parser.Node) bool {
		_, err := instructions.ParseInstruction(node)
		m.add(node.StartLine, err)
		whole = whole && (err == nil || !strings.EqualFold(node.Value, "from"))
		return err != nil
	})
	return whole
}

// check finds what would fail in the stages that are needed, as far as that does not depend on a variable.
func (f *File) check(found *mistakes) {
	for _, s := range f.stages {
		if s.platform != "" && !f.options.AnyPlatform && !strings.HasPrefix(s.platform+"/", hostPlatform+"/") {
			found.add(lineOf(s.Location), fmt.Errorf("this server builds only for %s", hostPlatform))
		}
		for _, command := range s.Commands {
			line := lineOf(command.Location())
			found.add(line, f.checkCommand(command)...)
			found.add(line, f.checkContext(command)...)
		}
	}
}

// isLiteral reports whether a word stays as it is when it is expanded.
func isLiteral(word string) bool { return !strings.ContainsAny(word, "$\\`'\"") }

func (f *File) checkCommand(command instructions.Command) (errs []error) {
	switch command := command.(type) {
	case *instructions.OnbuildCommand:
		_, err := parseTrigger(command.Expression)
		return []error{err}
	case *instructions.CopyCommand:
		return checkCopy(command.Chmod, command.ExcludePatterns)
	case *instructions.AddCommand:
		errs = checkCopy(command.Chmod, command.ExcludePatterns)
		for _, source := range command.SourcePaths {
			if isLiteral(source) {
				errs = append(errs, checkSource(source, command.Checksum))
			}
		}
	case *instructions.RunCommand:
		if len(instructions.GetDevices(command)) > 0 {
			errs = append(errs, errors.New("RUN --device is not supported, since a sandbox has none of the host's devices"))
		}
		if len(instructions.GetMounts(command)) > build.MaxMounts {
			errs = append(errs, fmt.Errorf("a step may have at most %d mounts", build.MaxMounts))
		}
		if mounts, literal, err := writtenMounts(command); literal {
			errs = append(errs, err)
			for _, mount := range mounts {
				errs = append(errs, f.checkMount(mount))
			}
		}
	}
	return errs
}

func checkCopy(mode string, exclude []string) []error {
	_, patternErr := build.NewMatcher(exclude)
	if mode == "" || !isLiteral(mode) {
		return []error{patternErr}
	}
	_, modeErr := build.ParseMode(mode)
	return []error{patternErr, modeErr}
}

func (f *File) checkContext(command instructions.Command) (errs []error) {
	paths := contextPaths(command)
	if f.options.ContextDir == "" || len(paths) == 0 {
		return nil
	}
	files, err := layer.Open(f.options.ContextDir)
	if err != nil {
		return nil // The step reports it.
	}
	defer files.Close()
	for _, name := range paths {
		if _, err := files.Lstat(name); errors.Is(err, fs.ErrNotExist) && isLiteral(name) && !strings.ContainsAny(name, "*?[") {
			errs = append(errs, fmt.Errorf("%.200q is not in %s", name, build.InContext))
		}
	}
	return errs
}

var dockerFrontend = regexp.MustCompile(`^(docker\.io/)?docker/dockerfile(-upstream)?([:@]|$)`)

func (f *File) warningsFor(text string) (warnings []string) {
	if frontend, _, _, found := parser.DetectSyntax([]byte(text)); found && !dockerFrontend.MatchString(frontend) {
		warnings = append(warnings, fmt.Sprintf("The frontend %.200q is not run. The file is read as a plain Dockerfile.", frontend))
	}
	for _, name := range slices.Sorted(maps.Keys(f.options.Args)) {
		if _, predefined := f.globals[name]; !predefined && !isProxyArg(name) && name != disableTriggersArg && !strings.Contains(text, name) {
			warnings = append(warnings, fmt.Sprintf("The Dockerfile has no ARG %.100s, so only an image's ONBUILD could use its value.", name))
		}
	}
	return warnings
}
