// Package dockerfile turns a Dockerfile into the steps of a build, and packs its context.
package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

// The limits on a Dockerfile.
const (
	MaxBytes        = 256 * units.KiB
	MaxInstructions = 500
	MaxSecretBytes  = 500 * units.KiB
)

const byteOrderMark = "\ufeff"

// Options are what a build adds to its Dockerfile.
type Options struct {
	// Args give values to ARG instructions.
	Args map[string]string
	// Target names the stage to build. The default is the last.
	Target string
	// AnyPlatform is for a client, which may not run what the server does.
	AnyPlatform bool
	// Secrets holds, by id, what RUN --mount=type=secret may ask for.
	Secrets map[string][]byte
	// ContextDir holds the files to copy from. It may be empty unless UsesContext.
	ContextDir string
}

// File is a Dockerfile that holds only what Torpor supports. It can be built once.
type File struct {
	options Options
	escape  rune
	// globals are the ARGs before the first FROM.
	globals map[string]string
	// stages are those that the target needs, in order. The target is the last.
	stages []*stage
	// warnings are about the file as a whole.
	warnings []string
	// expanded adds up the lengths of the words that have been expanded.
	expanded int64
}

type stage struct {
	instructions.Stage
	// image is FROM's argument with its variables expanded, and parent the stage that it names, if any.
	image  string
	parent *stage
	// platform is FROM's, expanded.
	platform string
	// earlier and later are the stages around this one.
	earlier []*stage
	later   []instructions.Stage
	// sources holds the stage that each COPY --from or RUN --mount names, or nil if it names an image.
	sources map[string]*stage
	// hasCmd is set once the build has passed a CMD of the stage's own.
	hasCmd bool
}

// needs returns the stages that must be built first, in order.
func (s *stage) needs() []*stage {
	sources := slices.Collect(maps.Values(s.sources))
	return slices.DeleteFunc(slices.Clone(s.earlier), func(earlier *stage) bool { return earlier != s.parent && !slices.Contains(sources, earlier) })
}

// Parse checks all that can be checked before a build. Its error gives the line of every mistake.
func Parse(text string, options Options) (*File, error) {
	text, err := normalize(text)
	if err != nil {
		return nil, err
	}
	syntax, err := parser.Parse(strings.NewReader(text))
	if err != nil {
		return nil, parseError(err)
	}
	if len(syntax.AST.Children) > MaxInstructions {
		return nil, sandbox.Errorf(sandbox.TooLarge, "the Dockerfile has more than %d instructions", MaxInstructions)
	}
	var found mistakes
	if !found.dropInvalid(syntax.AST) {
		return nil, found.err()
	}
	stages, globals, err := instructions.Parse(syntax.AST, nil)
	if err != nil {
		return nil, parseError(err)
	}
	if len(stages) == 0 {
		return nil, cmp.Or(found.err(), sandbox.Errorf(sandbox.Invalid, "the Dockerfile has no FROM instruction"))
	}
	f := &File{options: options, escape: syntax.EscapeToken, globals: platformArgs(options, cmp.Or(options.Target, stages[len(stages)-1].Name))}
	scope := variables{escape: f.escape, args: f.globals, expanded: &f.expanded}
	for _, command := range globals {
		found.add(lineOf(command.Location()), f.declare(scope, &command))
	}
	if err := f.link(stages, scope, &found); err != nil {
		return nil, err
	}
	f.check(&found)
	f.warnings = f.warningsFor(text)
	return f, found.err()
}

// parseTrigger reads the instruction of an ONBUILD.
func parseTrigger(text string) (instructions.Command, error) {
	syntax, err := parser.Parse(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	if len(syntax.AST.Children) != 1 {
		return nil, errors.New("ONBUILD takes one instruction")
	}
	return instructions.ParseCommand(syntax.AST.Children[0])
}

// normalize makes files from every editor the same, also within heredocs.
func normalize(text string) (string, error) {
	if int64(len(text)) > MaxBytes {
		return "", sandbox.Errorf(sandbox.TooLarge, "the Dockerfile is larger than %s", units.FormatSize(MaxBytes))
	}
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return "", sandbox.Errorf(sandbox.Invalid, "the Dockerfile is not UTF-8 text: save it in that encoding")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, byteOrderMark)), nil
}

func lineOf(location []parser.Range) int {
	if len(location) == 0 {
		return 1
	}
	return max(location[0].Start.Line, 1)
}

func parseError(err error) error {
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 {
		err = located.Unwrap()
		if strings.Contains(err.Error(), "unterminated heredoc") {
			err = fmt.Errorf("%w: its closing word must be alone on a line, with no space before or after", err)
		}
		return mistakes{{lineOf(located.Locations[0]), err}}.err()
	}
	return sandbox.Errorf(sandbox.Invalid, "Dockerfile: %.400v", err)
}

// link finds what each stage is built from, and keeps the stages that the target needs.
func (f *File) link(parsed []instructions.Stage, scope variables, found *mistakes) error {
	named := map[string]*stage{}
	all := make([]*stage, len(parsed))
	for i := range parsed {
		s := &stage{Stage: parsed[i], sources: map[string]*stage{}, earlier: all[:i], later: parsed[i:]}
		found.add(lineOf(s.Location), s.expandFrom(scope))
		s.parent = named[strings.ToLower(s.image)]
		for _, command := range s.Commands {
			found.add(lineOf(command.Location()), s.link(command))
		}
		all[i] = s
		if s.Name != "" {
			named[s.Name] = s
		}
	}
	target := all[len(all)-1]
	if f.options.Target != "" {
		if target = named[strings.ToLower(f.options.Target)]; target == nil {
			return sandbox.Errorf(sandbox.Invalid, "the Dockerfile has no stage named %.100q", f.options.Target)
		}
	}
	needed := map[*stage]bool{target: true}
	for _, s := range slices.Backward(all) {
		if needed[s] {
			for _, source := range s.needs() {
				needed[source] = true
			}
		}
	}
	f.stages = slices.DeleteFunc(slices.Clone(all), func(s *stage) bool { return !needed[s] })
	return nil
}

func (s *stage) expandFrom(scope variables) error {
	var imageErr, platformErr error
	s.image, imageErr = scope.expand(s.BaseName)
	s.platform, platformErr = scope.expand(s.Platform)
	if err := cmp.Or(imageErr, platformErr); err != nil || s.image != "" {
		return err
	}
	return errors.New("FROM names no image: give its ARG a value")
}

// link adds to sources the stages and images that a command reads.
func (s *stage) link(command instructions.Command) error {
	var names []string
	switch command := command.(type) {
	case *instructions.CopyCommand:
		names = append(names, command.From)
	case *instructions.RunCommand:
		for _, mount := range instructions.GetMounts(command) {
			names = append(names, mount.From)
		}
	}
	for _, name := range names {
		if name == "" {
			continue
		}
		source, err := s.source(strings.ToLower(name))
		if err != nil {
			return err
		}
		s.sources[name] = source
	}
	return nil
}

// source returns the stage that a name or a number means, or nil if it is an image's name.
func (s *stage) source(name string) (*stage, error) {
	if number, err := strconv.Atoi(name); err == nil {
		if number < 0 || number >= len(s.earlier) {
			return nil, fmt.Errorf("there is no stage %d before this one", number)
		}
		return s.earlier[number], nil
	}
	for _, earlier := range slices.Backward(s.earlier) {
		if earlier.Name == name {
			return earlier, nil
		}
	}
	if slices.ContainsFunc(s.later, func(later instructions.Stage) bool { return later.Name == name }) {
		return nil, fmt.Errorf("stage %.100q must come before the one that copies from it", name)
	}
	if strings.Contains(name, "$") {
		return nil, errors.New("--from cannot hold a variable: name a stage whose FROM has it")
	}
	return nil, nil
}

// Images returns the names of the images and templates that the build starts or copies from.
func (f *File) Images() []string {
	var images []string
	for _, s := range f.stages {
		if s.parent == nil {
			images = append(images, s.image)
		}
		for name, source := range s.sources {
			if source == nil {
				images = append(images, name)
			}
		}
	}
	return images
}

// UsesContext reports whether the file's own instructions read any of the user's files. Those of an
// image's ONBUILD may too, and the build then fails with ErrNoContext.
func (f *File) UsesContext() bool {
	return slices.ContainsFunc(f.stages, func(s *stage) bool {
		return slices.ContainsFunc(s.Commands, func(command instructions.Command) bool { return len(contextPaths(command)) > 0 })
	})
}

// contextPaths returns the patterns that a command reads from the context, with their variables unexpanded.
func contextPaths(command instructions.Command) (paths []string) {
	switch command := command.(type) {
	case *instructions.CopyCommand:
		if command.From == "" {
			return command.SourcePaths
		}
	case *instructions.AddCommand:
		return slices.DeleteFunc(slices.Clone(command.SourcePaths), func(source string) bool { return isURL(source) || isGit(source) })
	case *instructions.RunCommand:
		mounts, _, err := writtenMounts(command)
		if err != nil {
			return []string{"."}
		}
		for _, mount := range mounts {
			if mount.Type == instructions.MountTypeBind && mount.From == "" {
				paths = append(paths, mount.Source)
			}
		}
	}
	return paths
}
