package volume

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// Limits on calls to a volume's contents.
const (
	MaxDepth   = 32
	MaxEntries = 100_000
	maxPathLen = 4096
)

// Content is one request's way into a volume. Guests control every name and link there, so all
// goes through an os.Root.
type Content struct {
	service *Service
	root    *os.Root
	release func()
	// reserveRoom is Service.reserveRoom for the request and its volume's team.
	reserveRoom func(bytes int64) (release func(), err error)
	// flush writes a file to the host's disk.
	flush func(*os.File) error
}

// Entry describes a file, folder or link.
type Entry struct {
	// Path is absolute within the volume.
	Path string
	Type fs.FileMode
	Size int64
	// Mode holds the permission bits as chmod takes them.
	Mode, UID, GID              uint32
	Accessed, Modified, Changed time.Time
	Target                      string
}

// ErrBadToken does not say whether the volume exists.
var ErrBadToken = sandbox.Errorf(sandbox.Unauthenticated,
	"the token does not open this volume, its key was revoked, or the volume was deleted: connect to it again")

// OpenContent opens a volume of any team if admit, which checks the caller's token, returns nil.
// The volume cannot be deleted until Close.
func (s *Service) OpenContent(ctx context.Context, id string, admit func(store.Volume) error) (*Content, error) {
	v, release, err := s.findAndRetain(ctx, sandbox.Actor{System: true}, id)
	if sandbox.KindOf(err) == sandbox.NotFound {
		return nil, ErrBadToken
	} else if err != nil {
		return nil, err
	}
	if err := admit(v); err != nil {
		release()
		return nil, err
	}
	content := &Content{service: s, release: release, flush: (*os.File).Sync,
		reserveRoom: func(bytes int64) (func(), error) { return s.reserveRoom(ctx, v.Team, bytes) }}
	if v.S3 != "" {
		content.flush = func(*os.File) error { return s.Flush(v.ID) } // Sync would upload the file each time.
	}
	dir, err := s.mount(ctx, v)
	if err == nil {
		content.root, err = os.OpenRoot(dir)
	}
	if err != nil {
		release()
		return nil, err
	}
	return content, nil
}

// Close releases the volume.
func (c *Content) Close() {
	_ = c.root.Close()
	c.release()
}

// local turns a caller's path into one relative to the root. A ".." at the root names the root.
func local(name string) (string, error) {
	if name == "" || len(name) > maxPathLen || strings.ContainsRune(name, 0) {
		return "", sandbox.Errorf(sandbox.Invalid, "give a path within the volume, such as /notes.txt, of at most %d bytes", maxPathLen)
	}
	return path.Join(".", path.Clean("/"+name)), nil
}

// at runs an action on a caller's path, and turns a failure into a message for that caller.
func at[T any](name string, action func(name string) (T, error)) (result T, err error) {
	if name, err = local(name); err != nil {
		return result, err
	}
	result, err = action(name)
	return result, explain(path.Join("/", name), err)
}

func explain(name string, err error) error {
	refuse := func(kind sandbox.Kind, reason string) error { return sandbox.Errorf(kind, "%.200q %s", name, reason) }
	switch {
	case sandbox.KindOf(err) != sandbox.Internal:
		return err
	case errors.Is(err, fs.ErrNotExist):
		return refuse(sandbox.NotFound, "does not exist in the volume")
	case errors.Is(err, fs.ErrExist):
		return refuse(sandbox.Conflict, "exists already")
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EFBIG):
		return refuse(sandbox.NoSpace, "does not fit: the volume is full, so delete files from it")
	case errors.Is(err, syscall.ENOTDIR):
		return refuse(sandbox.Invalid, "has a file where a folder is needed")
	case errors.Is(err, syscall.EISDIR):
		return refuse(sandbox.Invalid, "is a folder")
	case errors.Is(err, syscall.ELOOP), errors.Is(err, syscall.ENAMETOOLONG):
		return refuse(sandbox.Invalid, "has too long a name, or too many links")
	case strings.HasSuffix(err.Error(), "path escapes from parent"): // os does not export this error
		return refuse(sandbox.Invalid, "leads out of the volume through a link, which the server does not follow")
	}
	return err
}

// Stat describes a path. A link is described, not followed.
func (c *Content) Stat(name string) (Entry, error) { return at(name, c.stat) }

func (c *Content) stat(name string) (Entry, error) {
	info, err := c.root.Lstat(name)
	if err != nil {
		return Entry{}, err
	}
	entry := Entry{Path: path.Join("/", name), Type: info.Mode().Type(), Size: info.Size(), Modified: info.ModTime().UTC()}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		entry.Mode, entry.UID, entry.GID = stat.Mode&maxMode, stat.Uid, stat.Gid
		entry.Accessed, entry.Changed = time.Unix(stat.Atim.Unix()).UTC(), time.Unix(stat.Ctim.Unix()).UTC()
	}
	if entry.Type == fs.ModeSymlink {
		entry.Target, _ = c.root.Readlink(name) // The link may have been replaced meanwhile.
	}
	return entry, nil
}

// List describes what is in a folder, down to depth levels, in order of path.
func (c *Content) List(name string, depth int) ([]Entry, error) {
	return at(name, func(name string) ([]Entry, error) {
		var entries []Entry
		err := c.list(name, depth, &entries)
		slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
		return entries, err
	})
}

func (c *Content) list(dir string, depth int, entries *[]Entry) error {
	folder, err := c.root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	names, err := folder.Readdirnames(MaxEntries + 1)
	_ = folder.Close()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for _, name := range names {
		if len(*entries) == MaxEntries {
			return sandbox.Errorf(sandbox.TooLarge,
				"the listing has more than %d entries: lower the depth, or list a folder further down", MaxEntries)
		}
		name = path.Join(dir, name)
		entry, err := c.stat(name)
		if err == nil {
			*entries = append(*entries, entry)
			if entry.Type.IsDir() && depth > 1 {
				err = c.list(name, depth-1, entries)
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // A guest may be deleting the entry.
			return err
		}
	}
	return nil
}

// Open opens a regular file for reading.
func (c *Content) Open(name string) (*os.File, error) {
	return at(name, func(name string) (*os.File, error) {
		file, err := c.open(name)
		if err != nil {
			return nil, err
		}
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
			_ = file.Close()
			return nil, sandbox.Errorf(sandbox.Invalid, "%.200q is not a regular file", path.Join("/", name))
		}
		return file, nil
	})
}

// open does not wait for the other end of a pipe.
func (c *Content) open(name string) (*os.File, error) {
	return c.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
