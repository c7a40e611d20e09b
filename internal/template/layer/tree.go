package layer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

// Tree is a directory whose contents are not trusted. Paths and links within it resolve as if it
// were the root of the file system, so nothing in it can lead outside.
type Tree struct {
	root *os.File
}

// Open opens a directory of the server's own choosing.
func Open(dir string) (*Tree, error) {
	root, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return &Tree{root: root}, nil
}

// Create makes an empty tree that a guest's users can enter.
func Create(dir string) (*Tree, error) {
	if err := errors.Join(os.Mkdir(dir, 0o700), os.Chmod(dir, dirMode)); err != nil {
		return nil, err
	}
	return Open(dir)
}

// Close releases the tree.
func (t *Tree) Close() { _ = t.root.Close() }

// clean returns name as an absolute path with no dots.
func clean(name string) string { return path.Join("/", name) }

func (t *Tree) open(name string, flags int) (*os.File, error) {
	how := unix.OpenHow{
		Flags:   uint64(flags | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	}
	for {
		fd, err := unix.Openat2(fdOf(t.root), name, &how)
		switch {
		case err == nil:
			return os.NewFile(uintptr(fd), name), nil
		// EAGAIN: a rename or mount anywhere on the host raced with a "..".
		case !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR):
			return nil, &fs.PathError{Op: "open", Path: name, Err: err}
		}
	}
}

func (t *Tree) openDir(name string) (*os.File, error) {
	return t.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
}

func fdOf(file *os.File) int { return int(file.Fd()) }

// within names an entry of an open directory for calls that have no *at form. Those calls must
// not follow the last part.
func within(dir *os.File, name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)
}

// Stat describes what name leads to.
func (t *Tree) Stat(name string) (fs.FileInfo, error) { return t.stat(name, 0) }

// Lstat describes name itself, if it is a link.
func (t *Tree) Lstat(name string) (fs.FileInfo, error) { return t.stat(name, unix.O_NOFOLLOW) }

func (t *Tree) stat(name string, flags int) (fs.FileInfo, error) {
	file, err := t.open(clean(name), unix.O_PATH|flags)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return file.Stat()
}

// IsDir reports whether name leads to a directory.
func (t *Tree) IsDir(name string) bool {
	info, err := t.Stat(name)
	return err == nil && info.IsDir()
}

// Open opens a regular file. Anything else could block, or reach a device.
func (t *Tree) Open(name string) (*os.File, error) {
	info, err := t.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, sandbox.Errorf(sandbox.Invalid, "%.200q is not a regular file", name)
	}
	return t.open(clean(name), unix.O_RDONLY|unix.O_NONBLOCK)
}

const maxReadFile = 4 * units.MiB

// ReadFile returns a small file, such as a manifest or /etc/passwd.
func (t *Tree) ReadFile(name string) ([]byte, error) {
	file, err := t.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxReadFile+1))
	if int64(len(data)) > maxReadFile {
		return nil, sandbox.Errorf(sandbox.TooLarge, "%.200q is larger than %s", name, units.FormatSize(maxReadFile))
	}
	return data, err
}

// Names lists a directory in order.
func (t *Tree) Names(name string) ([]string, error) {
	dir, err := t.openDir(clean(name))
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

const maxMatches = 100_000

// Glob returns the absolute paths that match a pattern, in order, by the rules of path.Match.
func (t *Tree) Glob(pattern string) ([]string, error) {
	matches := []string{"/"}
	for part := range strings.SplitSeq(clean(pattern)[1:], "/") {
		if _, err := path.Match(part, ""); err != nil {
			return nil, sandbox.Errorf(sandbox.Invalid, "%.200q is not a valid pattern", pattern)
		}
		var next []string
		for _, dir := range matches {
			next = append(next, t.match(dir, part)...)
			if len(next) > maxMatches {
				return nil, sandbox.Errorf(sandbox.TooLarge, "%.200q matches over %d paths: name their folder instead", pattern, maxMatches)
			}
		}
		matches = next
	}
	return matches, nil
}

func (t *Tree) match(dir, pattern string) []string {
	if !strings.ContainsAny(pattern, `*?[\`) {
		if _, err := t.Lstat(path.Join(dir, pattern)); err != nil {
			return nil
		}
		return []string{path.Join(dir, pattern)}
	}
	var matches []string
	names, _ := t.Names(dir) // what is not a directory holds no match
	for _, name := range names {
		if matched, _ := path.Match(pattern, name); matched {
			matches = append(matches, path.Join(dir, name))
		}
	}
	return matches
}

// Remove deletes name and all beneath it. A missing name is no error.
func (t *Tree) Remove(name string) error {
	parent, base := path.Split(clean(name))
	if base == "" {
		return sandbox.Errorf(sandbox.Invalid, "the root directory cannot be removed")
	}
	dir, err := t.openDir(parent)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return os.RemoveAll(within(dir, base))
}
