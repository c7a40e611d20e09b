// Package dockerfile turns a Dockerfile into the steps of a build, and packs its context.
package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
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
}

// File is a Dockerfile that holds only what Torpor supports. It can be built once.
type File struct {
	options Options
	escape  rune
	// globals are the ARGs before the first FROM.
	globals map[string]string
	// stages are those that the target needs, in order. The target is the last.
	stages []*stage
}

type stage struct {
	instructions.Stage
	// image is FROM's argument with its variables expanded, and parent the stage that it names, if any.
	image  string
	parent *stage
	// sources holds the stage that each COPY --from names, unless it names an image.
	sources map[string]*stage
}

// Parse checks all that can be checked before a build. Its errors give the line.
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
	for _, node := range syntax.AST.Children {
		if err := checkSupported(node); err != nil {
			return nil, atLine(node.StartLine, err)
		}
	}
	stages, globals, err := instructions.Parse(syntax.AST, nil)
	if err != nil {
		return nil, parseError(err)
	}
	f := &File{options: options, escape: syntax.EscapeToken, globals: platformArgs()}
	scope := variables{escape: f.escape, args: f.globals}
	for _, command := range globals {
		if err := f.declare(scope, &command); err != nil {
			return nil, atLine(lineOf(command.Location()), err)
		}
	}
	return f, f.link(stages, scope)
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

func atLine(line int, err error) error {
	return sandbox.Errorf(sandbox.Invalid, "Dockerfile line %d: %.400v", line, err)
}

func parseError(err error) error {
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 {
		err = located.Unwrap()
		if strings.Contains(err.Error(), "unterminated heredoc") {
			err = fmt.Errorf("%w: its closing word must be alone on a line, with no space before or after", err)
		}
		return atLine(lineOf(located.Locations[0]), err)
	}
	return sandbox.Errorf(sandbox.Invalid, "Dockerfile: %.400v", err)
}

// refused holds the instructions that would silently do nothing, with what to do instead.
var refused = map[string]string{
	"healthcheck": "remove it, and say when the template is ready with --ready",
	"onbuild":     "write the instruction in the Dockerfile that builds on this one",
	"stopsignal":  "remove it, since sandboxes are put to sleep and not signalled",
	"volume":      "remove it, and mount a volume with `torpor create --volume`",
}

var supportedFlags = map[string][]string{
	"from": {"platform"},
	"run":  {"mount", "network"},
	"copy": {"from", "chown", "chmod", "link"},
	"add":  {"chown", "chmod", "link", "checksum", "unpack"},
}

func checkSupported(node *parser.Node) error {
	name := strings.ToLower(node.Value)
	if cure, ok := refused[name]; ok {
		return fmt.Errorf("%s is not supported: %s", strings.ToUpper(name), cure)
	}
	for _, flag := range node.Flags {
		flag, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		switch {
		case !slices.Contains(supportedFlags[name], flag):
			return fmt.Errorf("%.40s --%.40s is not supported", strings.ToUpper(name), flag)
		case flag == "mount" && !slices.Contains(strings.Split(value, ","), "type=cache"):
			return errors.New("RUN --mount is supported only with type=cache: use COPY")
		case flag == "network" && value != instructions.NetworkNone && value != instructions.NetworkDefault:
			return errors.New("RUN --network must be default or none")
		}
	}
	return nil
}

// link finds what each stage is built from, and keeps the stages that the target needs.
func (f *File) link(parsed []instructions.Stage, scope variables) error {
	if len(parsed) == 0 {
		return sandbox.Errorf(sandbox.Invalid, "the Dockerfile has no FROM instruction")
	}
	named := map[string]*stage{}
	all := make([]*stage, len(parsed))
	for i := range parsed {
		s := &stage{Stage: parsed[i], sources: map[string]*stage{}}
		if err := s.link(scope, f.options, named, all[:i], parsed[i:]); err != nil {
			return err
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
			needed[s.parent] = true
			for _, source := range s.sources {
				needed[source] = true
			}
		}
	}
	f.stages = slices.DeleteFunc(all, func(s *stage) bool { return !needed[s] })
	return nil
}

func (s *stage) link(scope variables, options Options, named map[string]*stage, earlier []*stage, later []instructions.Stage) error {
	image, imageErr := scope.expand(s.BaseName)
	platform, platformErr := scope.expand(s.Platform)
	switch err := cmp.Or(imageErr, platformErr); {
	case err != nil:
		return atLine(lineOf(s.Location), err)
	case image == "":
		return atLine(lineOf(s.Location), errors.New("FROM names no image: give its ARG a value"))
	case platform != "" && !options.AnyPlatform && !strings.HasPrefix(platform+"/", hostPlatform+"/"):
		return atLine(lineOf(s.Location), fmt.Errorf("this server builds only for %s", hostPlatform))
	}
	s.image, s.parent = image, named[strings.ToLower(image)]
	for _, command := range s.Commands {
		if err := s.linkCommand(command, named, earlier, later); err != nil {
			return atLine(lineOf(command.Location()), err)
		}
	}
	return nil
}

func (s *stage) linkCommand(command instructions.Command, named map[string]*stage, earlier []*stage, later []instructions.Stage) error {
	switch command := command.(type) {
	case *instructions.AddCommand:
		if slices.ContainsFunc(command.SourcePaths, isGit) {
			return errors.New("ADD cannot clone a repository: use RUN git clone")
		}
	case *instructions.CopyCommand:
		from := strings.ToLower(command.From)
		if from == "" {
			return nil
		}
		source := named[from]
		if number, err := strconv.Atoi(from); err == nil {
			if number < 0 || number >= len(earlier) {
				return fmt.Errorf("there is no stage %d before this one", number)
			}
			source = earlier[number]
		}
		if source == nil && slices.ContainsFunc(later, func(l instructions.Stage) bool { return l.Name == from }) {
			return fmt.Errorf("stage %.100q must come before the one that copies from it", from)
		}
		s.sources[command.From] = source
	}
	return nil
}

func isURL(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

func isGit(source string) bool {
	address, _, _ := strings.Cut(source, "#")
	return strings.HasPrefix(source, "git@") || strings.HasPrefix(source, "git://") || strings.HasPrefix(source, "ssh://") ||
		(isURL(source) && strings.HasSuffix(address, ".git"))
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

// UsesContext reports whether the build copies any of the user's own files.
func (f *File) UsesContext() bool {
	for _, s := range f.stages {
		for _, command := range s.Commands {
			switch command := command.(type) {
			case *instructions.CopyCommand:
				if command.From == "" && len(command.SourcePaths) > 0 {
					return true
				}
			case *instructions.AddCommand:
				if slices.ContainsFunc(command.SourcePaths, func(source string) bool { return !isURL(source) }) {
					return true
				}
			}
		}
	}
	return false
}
