package dockerfile

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"torpor/internal/template/build"
)

// ReadIgnore returns the patterns for a build: those of DOCKERFILE.dockerignore if it exists, or
// else those of the context's .dockerignore.
func ReadIgnore(dockerfile, dir string) ([]string, error) {
	for _, name := range []string{dockerfile + ".dockerignore", filepath.Join(dir, ".dockerignore")} {
		data, err := os.ReadFile(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		patterns, err := parseIgnore(string(data))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		return patterns, nil
	}
	return nil, nil
}

// parseIgnore refuses what it cannot read: patterns that matched nothing would let secrets through.
func parseIgnore(text string) ([]string, error) {
	if strings.ContainsRune(text, 0) {
		return nil, errors.New("it is not UTF-8 text: save it in that encoding")
	}
	patterns, err := ignorefile.ReadAll(strings.NewReader(strings.ReplaceAll(text, "\r", "\n")))
	if err != nil {
		return nil, err
	}
	_, err = build.NewMatcher(patterns)
	return patterns, err
}

// Pack writes a directory as a tar stream, less what the patterns exclude. Links are not followed.
func Pack(stream io.Writer, dir string, ignore []string) error {
	matcher, err := patternmatcher.New(ignore)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(stream)
	root := dir + string(filepath.Separator) // so that dir itself may be a link
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, walkErr error) error {
		name, err := filepath.Rel(root, path)
		if err != nil || name == "." {
			return errors.Join(walkErr, err)
		}
		switch ignored, err := matcher.MatchesOrParentMatches(name); {
		case err != nil:
			return err
		case ignored && entry.IsDir() && (!matcher.Exclusions() || walkErr != nil):
			return fs.SkipDir
		case ignored:
			return nil
		case walkErr != nil:
			return walkErr
		}
		return packEntry(archive, path, filepath.ToSlash(name), entry)
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func packEntry(archive *tar.Writer, path, name string, entry fs.DirEntry) error {
	if entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		return nil // a socket, pipe or device
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	target, _ := os.Readlink(path) // empty for all but links
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	header.Name, header.Uid, header.Gid, header.Uname, header.Gname = name, 0, 0, "", ""
	if err := archive.WriteHeader(header); err != nil || !entry.Type().IsRegular() {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if _, err := io.CopyN(archive, file, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was being sent", path)
	} else if err != nil {
		return err
	}
	return nil
}
