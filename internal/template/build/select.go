package build

import (
	"archive/tar"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/moby/patternmatcher"

	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
)

const wildcards = "*?["

// match is a file or folder that a Copy selects.
type match struct {
	name string
	// root is the folder below which Parents keeps the name.
	root string
}

// match lets a wildcard match nothing, as Docker does, but not a plain name.
func (c Copy) match(source *layer.Tree, where string) ([]match, error) {
	var matches []match
	for _, pattern := range c.Patterns {
		names, err := c.expand(source, pattern)
		if err != nil {
			return nil, err
		}
		if len(names) == 0 && !strings.ContainsAny(pattern, wildcards) {
			return nil, sandbox.Errorf(sandbox.NotFound, "%.200q is not in %s", pattern, where)
		}
		depth := 0
		if above, _, found := strings.Cut(pattern, "/./"); found {
			depth = strings.Count(strings.TrimSuffix(path.Join("/", above), "/"), "/")
		}
		for _, name := range names {
			if _, err := source.Stat(name); err != nil {
				return nil, sandbox.Errorf(sandbox.NotFound, "%.200q is a link to something that is not in %s", name[1:], where)
			}
			parts := strings.Split(name, "/")
			matches = append(matches, match{name, strings.Join(parts[:min(depth+1, len(parts))], "/")})
		}
	}
	return matches, nil
}

func (c Copy) expand(source *layer.Tree, pattern string) ([]string, error) {
	pattern = path.Join("/", pattern)
	// A name such as pages/[id].js means itself, if it exists.
	if _, err := source.Lstat(pattern); err == nil {
		return []string{pattern}, nil
	}
	if !c.Parents || !strings.Contains(pattern, "**") {
		return source.Glob(pattern)
	}
	top := path.Dir(pattern[:strings.IndexAny(pattern, wildcards)+1])
	matcher, err := NewMatcher([]string{strings.TrimPrefix(pattern[len(top):], "/")})
	if err != nil || !source.IsDir(top) {
		return nil, err
	}
	var names []string
	err = source.Walk(top, func(entry *tar.Header, _ io.Reader) error {
		if matched, err := matcher.MatchesOrParentMatches(entry.Name); err != nil || !matched {
			return err
		}
		names = append(names, path.Join(top, entry.Name))
		return skip(entry)
	})
	return names, err
}

// NewMatcher compiles patterns as in .dockerignore.
func NewMatcher(patterns []string) (*patternmatcher.PatternMatcher, error) {
	for _, pattern := range patterns {
		// A matcher compiles each pattern only when it first needs it.
		matcher, err := patternmatcher.New([]string{strings.TrimPrefix(pattern, "!")})
		if err == nil {
			_, err = matcher.MatchesOrParentMatches("x")
		}
		if err != nil {
			return nil, sandbox.Errorf(sandbox.Invalid, "the pattern %.200q is not valid: %.200v", pattern, err)
		}
	}
	matcher, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, sandbox.Errorf(sandbox.Invalid, "the patterns are not valid: %.200v", err)
	}
	return matcher, nil
}

// skip is what a Visit returns in order to leave out all beneath an entry.
func skip(entry *tar.Header) error {
	if entry.Typeflag == tar.TypeDir {
		return fs.SkipDir
	}
	return nil
}

// walk is Tree.Walk without the entries that the Copy excludes.
func (c Copy) walk(source *layer.Tree, name string, visit layer.Visit) error {
	if len(c.Exclude) == 0 {
		return source.Walk(name, visit)
	}
	matcher, err := NewMatcher(c.Exclude)
	if err != nil {
		return err
	}
	excluded := func(within string) bool {
		matched, _ := matcher.MatchesOrParentMatches(within) // NewMatcher has tried each pattern.
		return matched
	}
	return source.Walk(name, func(entry *tar.Header, contents io.Reader) error {
		switch isTop, isDir := entry.Name == ".", entry.Typeflag == tar.TypeDir; {
		case isTop && !isDir && excluded(path.Base(name)):
			return nil
		case !isTop && excluded(entry.Name) && matcher.Exclusions():
			return nil // A pattern with "!" may bring back something beneath it.
		case !isTop && excluded(entry.Name):
			return skip(entry)
		case entry.Typeflag == tar.TypeLink && excluded(entry.Linkname):
			// The file's first name was left out, so this one needs the contents.
			return source.Walk(path.Join(name, entry.Name), func(file *tar.Header, contents io.Reader) error {
				file.Name = entry.Name
				return visit(file, contents)
			})
		}
		return visit(entry, contents)
	})
}
