package folder

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	// The umask applies on top of these.
	newFolderMode = 0o777
	newFileMode   = 0o666
	// ownerAll is added to each folder's mode, since a folder must be writable to be filled.
	ownerAll = 0o700
)

// Unpack writes an untrusted tar stream beneath dir, which it makes if need be. No name or link in the stream can
// make it write anywhere else. File ownership and set-id bits are dropped. Special files are left out, and passed
// to skipped.
func Unpack(r io.Reader, dir string, skipped func(name string)) error {
	if err := os.MkdirAll(dir, newFolderMode); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()

	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The sender reports a failure by breaking the stream, even past the archive's end.
			_, err = io.Copy(io.Discard, r)
			return err
		} else if err != nil {
			return fmt.Errorf("read archive: %w", err)
		}
		if err := unpackEntry(root, header, archive, skipped); err != nil {
			return fmt.Errorf("unpack %.200q: %w", header.Name, err)
		}
	}
}

var errOutside = errors.New("the sandbox sent a name outside the destination")

func unpackEntry(root *os.Root, header *tar.Header, content io.Reader, skipped func(string)) error {
	name, mode := filepath.Clean(header.Name), header.FileInfo().Mode().Perm()
	switch {
	case !filepath.IsLocal(name):
		return errOutside
	case name == ".":
		return nil
	}
	if err := root.MkdirAll(filepath.Dir(name), newFolderMode); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, mode|ownerAll)
	case tar.TypeReg, tar.TypeGNUSparse:
		if err := writeFile(root, name, mode, content); err != nil {
			return err
		}
		return root.Chtimes(name, header.ModTime, header.ModTime)
	case tar.TypeSymlink:
		return replace(root, name, func(temporary string) error { return root.Symlink(header.Linkname, temporary) })
	case tar.TypeLink:
		return replace(root, name, func(temporary string) error { return root.Link(header.Linkname, temporary) })
	}
	skipped(name)
	return nil
}

// WriteFile puts content at path, all at once. A link there is replaced rather than followed,
// since an earlier copy from a sandbox may have made it. A zero mode means the usual one.
func WriteFile(path string, mode fs.FileMode, content io.Reader) error {
	if isStream(path) {
		stream, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return err
		}
		_, err = io.Copy(stream, content)
		return errors.Join(err, stream.Close())
	}
	if err := os.MkdirAll(filepath.Dir(path), newFolderMode); err != nil {
		return err
	}
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer root.Close()
	if mode == 0 {
		mode = newFileMode
	}
	return writeFile(root, filepath.Base(path), mode, content)
}

// isStream reports whether path is like /dev/null, /dev/stdout or a named pipe, which must be
// written to and not replaced.
func isStream(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && (info.Mode()&(fs.ModeDevice|fs.ModeNamedPipe) != 0 ||
		slices.Contains([]string{"/dev", "/dev/fd", "/proc/self/fd"}, filepath.Dir(path)))
}

func writeFile(root *os.Root, name string, mode fs.FileMode, content io.Reader) error {
	return replace(root, name, func(temporary string) error {
		file, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	})
}

// replace has create make an entry beside name, and then moves it into place.
func replace(root *os.Root, name string, create func(temporary string) error) error {
	temporary := filepath.Join(filepath.Dir(name), ".torpor-"+rand.Text())
	// The removal is needed after a success too: renaming one hard link over another to the same file keeps both.
	defer func() { _ = root.Remove(temporary) }()
	if err := create(temporary); err != nil {
		return err
	}
	return root.Rename(temporary, name)
}
