package layer

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const xattrPrefix = "SCHILY.xattr."

// Visit is shown one entry, and the contents of a regular file. Given a directory, it may return
// fs.SkipDir.
type Visit func(entry *tar.Header, contents io.Reader) error

// Walk shows name, as ".", and then all beneath it in order, parents first. name itself is
// followed if it is a link. Sockets and devices are left out, except for overlayfs's whiteouts.
func (t *Tree) Walk(name string, visit Visit) error {
	info, err := t.Stat(name)
	if err != nil {
		return err
	}
	w := walker{visit: visit, seen: map[inode]string{}}
	if info.IsDir() {
		dir, err := t.openDir(clean(name))
		if err != nil {
			return err
		}
		defer func() { _ = dir.Close() }()
		return w.entry(dir, ".", ".")
	}
	file, err := t.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	var stat unix.Stat_t
	if err := unix.Fstat(fdOf(file), &stat); err != nil {
		return err
	}
	return w.file(file, header(".", &stat))
}

type inode struct{ device, number uint64 }

type walker struct {
	visit Visit
	// seen holds the first name of each file that has several.
	seen map[inode]string
}

func header(name string, stat *unix.Stat_t) *tar.Header {
	return &tar.Header{
		Name: name, Typeflag: tar.TypeReg, Size: stat.Size, Mode: int64(stat.Mode & modeBits), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: time.Unix(stat.Mtim.Unix()), Format: tar.FormatPAX,
	}
}

func (w *walker) entry(dir *os.File, base, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(fdOf(dir), base, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	entry := header(name, &stat)
	kind := stat.Mode & unix.S_IFMT
	if kind == unix.S_IFREG && stat.Nlink > 1 {
		if entry.Linkname = w.seen[inode{stat.Dev, stat.Ino}]; entry.Linkname != "" {
			entry.Typeflag, entry.Size = tar.TypeLink, 0
			return w.visit(entry, nil)
		}
		w.seen[inode{stat.Dev, stat.Ino}] = name
	}
	if kind == unix.S_IFREG || kind == unix.S_IFDIR {
		fd, err := unix.Openat(fdOf(dir), base, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return &fs.PathError{Op: "open", Path: name, Err: err}
		}
		file := os.NewFile(uintptr(fd), name)
		defer func() { _ = file.Close() }()
		if kind == unix.S_IFDIR {
			return w.directory(file, entry)
		}
		return w.file(file, entry)
	}
	entry.Size = 0
	switch {
	case kind == unix.S_IFLNK:
		var err error
		entry.Typeflag = tar.TypeSymlink
		if entry.Linkname, err = os.Readlink(within(dir, base)); err != nil {
			return err
		}
	case kind == unix.S_IFIFO:
		entry.Typeflag = tar.TypeFifo
	case kind == unix.S_IFCHR && stat.Rdev == 0:
		entry.Typeflag = tar.TypeChar
	default:
		return nil
	}
	return w.visit(entry, nil)
}

func (w *walker) file(file *os.File, entry *tar.Header) error {
	if err := readXattrs(file, entry); err != nil {
		return err
	}
	return w.visit(entry, io.LimitReader(file, entry.Size))
}

func (w *walker) directory(dir *os.File, entry *tar.Header) error {
	name := entry.Name // visit may change the entry
	entry.Typeflag, entry.Size = tar.TypeDir, 0
	if err := readXattrs(dir, entry); err != nil {
		return err
	}
	if err := w.visit(entry, nil); errors.Is(err, fs.SkipDir) {
		return nil
	} else if err != nil {
		return err
	}
	children, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	slices.Sort(children)
	for _, child := range children {
		if err := w.entry(dir, child, path.Join(name, child)); err != nil {
			return err
		}
	}
	return nil
}

func readXattrs(file *os.File, entry *tar.Header) error {
	list, err := sized(func(buffer []byte) (int, error) { return unix.Flistxattr(fdOf(file), buffer) })
	if errors.Is(err, unix.ENOTSUP) {
		return nil
	} else if err != nil {
		return &fs.PathError{Op: "list attributes", Path: entry.Name, Err: err}
	}
	for name := range strings.SplitSeq(list, "\x00") {
		if !isPlainXattr(name) && !isOverlayXattr(name) {
			continue
		}
		value, err := sized(func(buffer []byte) (int, error) { return unix.Fgetxattr(fdOf(file), name, buffer) })
		if err != nil {
			return &fs.PathError{Op: "read attribute", Path: entry.Name, Err: err}
		}
		if entry.PAXRecords == nil {
			entry.PAXRecords = map[string]string{}
		}
		entry.PAXRecords[xattrPrefix+name] = value
	}
	return nil
}

// sized makes a call that tells the size of its answer when it is given no buffer.
func sized(call func([]byte) (int, error)) (string, error) {
	size, err := call(nil)
	if err != nil || size == 0 {
		return "", err
	}
	buffer := make([]byte, size)
	if size, err = call(buffer); err != nil {
		return "", err
	}
	return string(buffer[:size]), nil
}

// isPlainXattr reports whether an attribute means something to a guest and nothing to the host.
func isPlainXattr(name string) bool {
	return strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "system.posix_acl_") || name == "security.capability"
}

// isOverlayXattr reports whether an attribute says that a directory was replaced or renamed.
func isOverlayXattr(name string) bool {
	return name == "trusted.overlay.opaque" || name == "trusted.overlay.redirect"
}
