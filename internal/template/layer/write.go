package layer

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
)

const (
	dirMode  = 0o755
	modeBits = 0o7777
	maxLinks = 40
)

// Owner is a user and a group, by number.
type Owner struct{ UID, GID int }

// Writer adds entries to a tree. Call Finish after the last.
type Writer struct {
	Tree   *Tree
	Budget *Budget
	// Owner is given to the parent directories that have no entry of their own.
	Owner Owner
	// Raw keeps overlayfs's whiteouts and directory marks. It is for copying a layer that the
	// kernel wrote, never for what a user sent.
	Raw bool

	// A directory's time is set once the entries within it have been written.
	pending []dirTime
}

type dirTime struct {
	name string
	time time.Time
}

// Add writes one entry in place of whatever has its name, except that directories merge. Devices
// are left out: a guest has its own /dev.
func (w *Writer) Add(ctx context.Context, entry *tar.Header, contents io.Reader) error {
	if err := w.add(ctx, entry, contents); err != nil {
		return explain(entry.Name, err)
	}
	return nil
}

// explain turns what an archive's own contents can cause into an error for its author.
func explain(name string, err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	switch {
	case !ok:
		return err
	case errno == unix.ENOSPC || errno == unix.EDQUOT:
		return sandbox.Errorf(sandbox.NoSpace, "cannot write %.200q: the server's disk is full", name)
	case errno == unix.EIO || errno == unix.EROFS:
		return fmt.Errorf("write %.200q: %w", name, err)
	}
	return sandbox.Errorf(sandbox.Invalid, "cannot write %.200q: %v", name, errno)
}

func (w *Writer) add(ctx context.Context, entry *tar.Header, contents io.Reader) error {
	name := clean(entry.Name)
	if err := errors.Join(checkName(name), w.Budget.charge(ctx, entry.Size)); err != nil {
		return err
	}
	if w.skips(entry) {
		return nil
	}
	if entry.Uid < 0 || entry.Gid < 0 || entry.Uid >= math.MaxUint32 || entry.Gid >= math.MaxUint32 {
		return sandbox.Errorf(sandbox.Invalid, "%.200q has the impossible owner %d:%d", entry.Name, entry.Uid, entry.Gid)
	}
	w.setDirTimes(name)
	parent, base := path.Split(name)
	if base == "" {
		if entry.Typeflag != tar.TypeDir {
			return unix.EISDIR
		}
		return nil // the root's own mode and owner are never shown to a guest
	}
	dir, err := w.openParent(ctx, parent, maxLinks)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()

	err = w.create(ctx, dir, base, entry, contents)
	if errors.Is(err, fs.ErrExist) {
		if entry.Typeflag == tar.TypeLink && clean(entry.Linkname) == name {
			return nil
		}
		if err = os.RemoveAll(within(dir, base)); err == nil {
			err = w.create(ctx, dir, base, entry, contents)
		}
	}
	if err != nil || entry.Typeflag == tar.TypeLink {
		return err
	}
	if entry.Typeflag == tar.TypeDir {
		w.pending = append(w.pending, dirTime{name, entry.ModTime})
	}
	return w.describe(dir, base, entry)
}

func (w *Writer) skips(entry *tar.Header) bool {
	switch entry.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeDir, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo:
		return false
	case tar.TypeChar:
		return !w.Raw || entry.Devmajor != 0 || entry.Devminor != 0
	}
	return true
}

// create fails with fs.ErrExist, before it reads anything, when the name is taken.
func (w *Writer) create(ctx context.Context, dir *os.File, base string, entry *tar.Header, contents io.Reader) error {
	switch entry.Typeflag {
	case tar.TypeDir:
		var stat unix.Stat_t
		if unix.Fstatat(fdOf(dir), base, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			return nil
		}
		return unix.Mkdirat(fdOf(dir), base, 0o700)
	case tar.TypeSymlink:
		return unix.Symlinkat(entry.Linkname, fdOf(dir), base)
	case tar.TypeFifo:
		return unix.Mknodat(fdOf(dir), base, unix.S_IFIFO, 0)
	case tar.TypeChar:
		return unix.Mknodat(fdOf(dir), base, unix.S_IFCHR, 0)
	case tar.TypeLink:
		targetParent, targetBase := path.Split(clean(entry.Linkname))
		targetDir, err := w.Tree.openDir(targetParent)
		if err != nil {
			return err
		}
		defer func() { _ = targetDir.Close() }()
		return unix.Linkat(fdOf(targetDir), targetBase, fdOf(dir), base, 0)
	}
	fd, err := unix.Openat(fdOf(dir), base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), base)
	return errors.Join(w.copyExactly(ctx, file, contents, entry.Size), file.Close())
}

func (w *Writer) copyExactly(ctx context.Context, to io.Writer, from io.Reader, size int64) error {
	for ; size > 0; size -= roomStep {
		if err := w.Budget.takeRoom(ctx, min(size, roomStep)); err != nil {
			return err
		}
		if _, err := io.CopyN(to, from, min(size, roomStep)); errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
	}
	return nil
}

// describe sets the owner first, since that clears set-uid bits and capabilities.
func (w *Writer) describe(dir *os.File, base string, entry *tar.Header) error {
	if err := unix.Fchownat(fdOf(dir), base, entry.Uid, entry.Gid, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if entry.Typeflag != tar.TypeSymlink {
		if err := unix.Fchmodat(fdOf(dir), base, uint32(entry.Mode&modeBits), 0); err != nil {
			return err
		}
	}
	for key, value := range entry.PAXRecords {
		name, ok := strings.CutPrefix(key, xattrPrefix)
		if kept := isPlainXattr(name) || (w.Raw && entry.Typeflag == tar.TypeDir && isOverlayXattr(name)); !ok || !kept {
			continue
		}
		// Links and pipes cannot hold users' attributes.
		err := unix.Lsetxattr(within(dir, base), name, []byte(value), 0)
		if err != nil && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.ENOTSUP) {
			return err
		}
	}
	return setTime(dir, base, entry.ModTime)
}

func setTime(dir *os.File, base string, when time.Time) error {
	spec := unix.Timespec{Sec: max(when.Unix(), 0), Nsec: int64(when.Nanosecond())}
	return unix.UtimesNanoAt(fdOf(dir), base, []unix.Timespec{spec, spec}, unix.AT_SYMLINK_NOFOLLOW)
}

// setDirTimes sets the times of the pending directories that do not hold next.
func (w *Writer) setDirTimes(next string) {
	for len(w.pending) > 0 {
		last := w.pending[len(w.pending)-1]
		if strings.HasPrefix(next, last.name+"/") {
			return
		}
		w.pending = w.pending[:len(w.pending)-1]
		// A later entry may have removed the directory, and then its time does not matter.
		if dir, err := w.Tree.openDir(last.name); err == nil {
			_ = setTime(dir, ".", last.time)
			_ = dir.Close()
		}
	}
}

// Finish completes the entries that were added.
func (w *Writer) Finish() { w.setDirTimes("") }

// MakeDirs makes a directory and its parents, where they are missing.
func (w *Writer) MakeDirs(ctx context.Context, name string) error {
	if err := checkName(clean(name)); err != nil {
		return err
	}
	dir, err := w.openParent(ctx, clean(name), maxLinks)
	if err != nil {
		return explain(name, err)
	}
	return dir.Close()
}

// openParent opens a directory after making what is missing of it, through at most links
// dangling links.
func (w *Writer) openParent(ctx context.Context, name string, links int) (*os.File, error) {
	if dir, err := w.Tree.openDir(name); !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	// Not path.Dir: a ".." from a link's target must be left for the kernel to resolve.
	parent, base := path.Split(strings.TrimRight(name, "/"))
	above, err := w.openParent(ctx, parent, links)
	if err != nil {
		return nil, err
	}
	defer func() { _ = above.Close() }()
	if target, err := os.Readlink(within(above, base)); err == nil {
		if links == 0 {
			return nil, unix.ELOOP
		}
		if !path.IsAbs(target) {
			target = parent + target
		}
		return w.openParent(ctx, target, links-1)
	}
	if base != "." && base != ".." {
		entry := &tar.Header{Typeflag: tar.TypeDir, Mode: dirMode, Uid: w.Owner.UID, Gid: w.Owner.GID, ModTime: time.Now()}
		if err := w.Budget.charge(ctx, 0); err != nil {
			return nil, err
		}
		if err := unix.Mkdirat(fdOf(above), base, 0o700); err != nil {
			return nil, err
		}
		if err := w.describe(above, base, entry); err != nil {
			return nil, err
		}
	}
	return w.Tree.openDir(name)
}

// WriteFile adds a regular file that belongs to the Writer's Owner.
func (w *Writer) WriteFile(ctx context.Context, name string, mode int64, text string) error {
	entry := &tar.Header{
		Name: name, Typeflag: tar.TypeReg, Size: int64(len(text)), Mode: mode, Uid: w.Owner.UID, Gid: w.Owner.GID, ModTime: time.Now(),
	}
	return w.Add(ctx, entry, strings.NewReader(text))
}
