package bucketfs

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// DefaultOwner is `user` in the built-in templates.
	DefaultOwner = 1000
	// openMode is the mode of a volume's root, and of objects that have none.
	openMode  = 0o777
	blockSize = 4096
	// hiddenPrefix begins the name under which s3fs keeps a deleted file until its last close.
	hiddenPrefix = ".fuse_hidden"
	// releaseTimeout is ample for the kernel to tell of a close, which it does after close has returned.
	releaseTimeout = 50 * time.Millisecond
	removeTimeout  = 2 * time.Second
)

// node is a file, folder or link of the layer that guests see. It passes each call on to s3fs by path.
// Guests control every name there, so s3fs is mounted with nosymfollow: no path can lead out of it.
type node struct {
	fs.Inode
	*volume

	// mu guards draft, and is held while the file is written or uploaded.
	mu sync.Mutex
	// draft is nil unless the file is open for writing, or its upload has yet to succeed.
	draft *draft
}

func (n *node) name() string              { return n.Path(n.Root()) }
func (n *node) below(child string) string { return path.Join(n.source, n.name(), child) }

// explain makes up for s3fs, which may report a file as missing when the bucket did not answer.
// A program would then write a new file over the old.
func (n *node) explain(err error, began time.Time) syscall.Errno {
	if failedAt, _ := n.gateway.lastFailure(); errors.Is(err, syscall.ENOENT) && failedAt.After(began.Add(-statLifetime)) {
		return syscall.EIO
	}
	return fs.ToErrno(err)
}

// climbs reports whether a name leads out of its folder on a server that takes a backslash for a slash, as SeaweedFS does.
func climbs(name string) bool { return slices.Contains(strings.Split(name, `\`), "..") }

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	var stat syscall.Stat_t
	if name == n.gateway.folderObject || climbs(name) {
		return nil, syscall.EINVAL // The kernel looks a name up before it makes it, so no file can take one of these.
	}
	began := time.Now()
	if err := syscall.Lstat(n.below(name), &stat); err != nil {
		return nil, n.explain(err, began)
	}
	out.FromStat(&stat)
	// A name keeps its inode while it keeps its type, since gVisor takes a new number for a new file.
	if known := n.GetChild(name); known != nil && known.Mode() == stat.Mode&syscall.S_IFMT {
		file, _ := known.Operations().(*node)
		file.addGiven(&out.Attr)
		return known, 0
	}
	return n.NewInode(ctx, &node{volume: n.volume}, fs.StableAttr{Mode: stat.Mode & syscall.S_IFMT}), 0
}

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	if n.IsRoot() {
		out.Attr = fuse.Attr{Mode: syscall.S_IFDIR | openMode, Nlink: 1, Owner: fuse.Owner{Uid: DefaultOwner, Gid: DefaultOwner}}
		out.SetTimes(&n.mountedAt, &n.mountedAt, &n.mountedAt)
		return 0
	}
	var stat syscall.Stat_t
	began := time.Now()
	err := n.onFile(func(fd int) error { return syscall.Fstat(fd, &stat) }, func(name string) error { return syscall.Lstat(name, &stat) })
	out.FromStat(&stat)
	n.addGiven(&out.Attr)
	return n.explain(err, began)
}

func (n *node) addGiven(attr *fuse.Attr) {
	if given, found := n.gateway.given.of(n); found {
		attr.Mode, attr.Owner = given.mode, given.owner
		if !given.modified.IsZero() {
			attr.SetTimes(nil, &given.modified, nil)
		}
	}
}

// onFile acts through an open descriptor if the file has been deleted, and otherwise by its name.
func (n *node) onFile(byDescriptor func(fd int) error, byName func(name string) error) error {
	if _, parent := n.Parent(); parent != nil {
		return byName(n.below(""))
	}
	if fd, err := n.duplicateHandle(n); err == nil {
		defer syscall.Close(fd)
		return byDescriptor(fd)
	}
	return syscall.ENOENT
}

func (n *node) Setattr(ctx context.Context, _ fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	if errno := n.Getattr(ctx, nil, out); errno != 0 || n.IsRoot() {
		return errno
	}
	if size, ok := in.GetSize(); ok {
		if errno := n.truncate(int64(size)); errno != 0 { //nolint:gosec // The kernel's sizes are signed.
			return errno
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if errno := n.give(in, out.Attr); errno != 0 {
		return errno
	}
	return n.Getattr(ctx, nil, out)
}

// give changes the mode, owner and time. It needs n.mu.
func (n *node) give(in *fuse.SetAttrIn, old fuse.Attr) syscall.Errno {
	n.addGiven(&old)
	earlier, hadEarlier := n.gateway.given.of(n)
	given := attributes{mode: old.Mode, owner: old.Owner, modified: earlier.modified}
	if uid, ok := in.GetUID(); ok {
		given.owner.Uid = uid
	}
	if gid, ok := in.GetGID(); ok {
		given.owner.Gid = gid
	}
	if mode, ok := in.GetMode(); ok {
		given.mode = old.Mode&syscall.S_IFMT | mode
	}
	// Access times are not kept, and a truncation has set the time already.
	modified, timed := in.GetMTime()
	if timed = timed && in.Valid&fuse.FATTR_SIZE == 0; timed {
		given.modified = modified
	} else if given.mode == old.Mode && given.owner == old.Owner {
		return 0
	}
	if n.draft == nil {
		defer n.gateway.changes.during(n.name())()
	}
	n.gateway.given.set(n, given)
	err := n.passOn(given, old, timed)
	if err == nil && n.draft != nil {
		n.markUnsent() // An open file's attributes go with its next upload.
	} else if err == nil {
		err = n.storeAttributes()
	}
	if err != nil && hadEarlier {
		n.gateway.given.set(n, earlier)
	} else if err != nil {
		n.gateway.given.forget(n)
	}
	return asErrno(err)
}

// passOn tells s3fs of new attributes. It leaves out what would change nothing, since each change copies the object.
func (n *node) passOn(given attributes, old fuse.Attr, timed bool) (err error) {
	set := func(byDescriptor func(int) error, byName func(string) error) {
		if err == nil {
			err = n.onFile(byDescriptor, byName)
		}
	}
	if uid, gid := int(given.owner.Uid), int(given.owner.Gid); given.owner != old.Owner {
		set(func(fd int) error { return syscall.Fchown(fd, uid, gid) }, func(name string) error { return syscall.Lchown(name, uid, gid) })
	}
	if mode := given.mode &^ syscall.S_IFMT; given.mode != old.Mode {
		set(func(fd int) error { return syscall.Fchmod(fd, mode) }, func(name string) error { return syscall.Chmod(name, mode) })
	}
	if at := unix.NsecToTimespec(given.modified.UnixNano()); timed {
		set(func(int) error { return nil },
			func(name string) error {
				return unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
			})
	}
	return err
}

// asErrno gives EIO for an error of the bucket's.
func asErrno(err error) (errno syscall.Errno) {
	if err != nil && !errors.As(err, &errno) {
		return syscall.EIO
	}
	return errno
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	free := uint64(n.room.free() / blockSize) //nolint:gosec // It is not negative.
	all := uint64(n.room.limit / blockSize)   //nolint:gosec // It is not negative.
	*out = fuse.StatfsOut{Bsize: blockSize, Frsize: blockSize, NameLen: unix.NAME_MAX, Blocks: all, Bfree: free, Bavail: free}
	return 0
}

func (n *node) Readdir(context.Context) (fs.DirStream, syscall.Errno) {
	began := time.Now()
	found, err := os.ReadDir(n.below(""))
	if failedAt, _ := n.gateway.lastFailure(); err != nil || failedAt.After(began) {
		return nil, max(n.explain(err, began), syscall.EIO) // s3fs leaves out the entries that it could not look up.
	}
	entries := []fuse.DirEntry{{Name: ".", Mode: syscall.S_IFDIR}, {Name: "..", Mode: syscall.S_IFDIR}}
	modes := map[os.FileMode]uint32{0: syscall.S_IFREG, os.ModeDir: syscall.S_IFDIR, os.ModeSymlink: syscall.S_IFLNK}
	listed := map[string]bool{}
	for _, entry := range slices.DeleteFunc(found, isHidden) {
		listed[entry.Name()] = true
		entries = append(entries, fuse.DirEntry{Name: entry.Name(), Mode: modes[entry.Type()]})
	}
	// Some versions of s3fs list a new file only once it is uploaded.
	for _, file := range n.unsentFiles() {
		if name, parent := file.Parent(); parent == &n.Inode && !listed[name] {
			entries = append(entries, fuse.DirEntry{Name: name, Mode: syscall.S_IFREG})
		}
	}
	return fs.NewListDirStream(entries), 0
}

func isHidden(entry os.DirEntry) bool { return strings.HasPrefix(entry.Name(), hiddenPrefix) }

func (n *node) Readlink(context.Context) ([]byte, syscall.Errno) {
	target, err := os.Readlink(n.below(""))
	return []byte(target), fs.ToErrno(err)
}

// add makes a new entry of this folder.
func (n *node) add(ctx context.Context, name string, out *fuse.EntryOut, create func(target string) error) (*fs.Inode, syscall.Errno) {
	if errno := n.room.take(entryCost); errno != 0 {
		return nil, errno
	}
	defer n.room.settle(entryCost)
	defer n.gateway.changes.during(path.Join(n.name(), name))()
	if err := create(n.below(name)); err != nil {
		return nil, fs.ToErrno(err)
	}
	n.RmChild(name) // Another host may have deleted an earlier file of this name.
	return n.Lookup(ctx, name, out)
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, out, func(target string) error { return syscall.Mkdir(target, mode) })
}

func (n *node) Symlink(ctx context.Context, to, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, out, func(target string) error { return syscall.Symlink(to, target) })
}

// Link gives the error by which programs know to copy or rename instead.
func (*node) Link(context.Context, fs.InodeEmbedder, string, *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return nil, syscall.EPERM
}

// prepareToMove comes before an entry is renamed, replaced or deleted. s3fs does each by copying or
// deleting objects, so they must be there.
func (n *node) prepareToMove(name string) syscall.Errno {
	if child := n.GetChild(name); child != nil {
		file, _ := child.Operations().(*node)
		for deadline := time.Now().Add(releaseTimeout); n.isOpen(file) && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
	}
	for _, file := range n.unsentFiles() {
		if within(file.name(), path.Join(n.name(), name)) {
			if errno := file.upload(); errno != 0 {
				return errno
			}
		}
	}
	return 0
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno {
	defer n.gateway.changes.during(path.Join(n.name(), name))()
	defer n.room.noteFreed()
	if errno := n.prepareToMove(name); errno != 0 {
		return errno
	}
	return fs.ToErrno(syscall.Unlink(n.below(name)))
}

// Rmdir waits a little for s3fs to remove the deleted files that have just been closed.
func (n *node) Rmdir(_ context.Context, name string) syscall.Errno {
	defer n.room.noteFreed()
	if errno := n.prepareToMove(name); errno != 0 {
		return errno
	}
	for deadline := time.Now().Add(removeTimeout); ; time.Sleep(releaseTimeout) {
		err := syscall.Rmdir(n.below(name))
		if !errors.Is(err, syscall.ENOTEMPTY) || time.Now().After(deadline) {
			return fs.ToErrno(err)
		}
		if left, _ := os.ReadDir(n.below(name)); len(slices.DeleteFunc(left, isHidden)) > 0 {
			return syscall.ENOTEMPTY
		}
	}
}

func (n *node) Rename(_ context.Context, name string, newParent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	to, _ := newParent.(*node)
	// The kernel has checked that the new name is free, if that was asked for.
	if flags&^unix.RENAME_NOREPLACE != 0 {
		return syscall.EINVAL
	}
	if errno := max(n.prepareToMove(name), to.prepareToMove(newName)); errno != 0 {
		return errno
	}
	defer n.gateway.changes.during(path.Join(n.name(), name))()
	defer n.gateway.changes.during(path.Join(to.name(), newName))()
	defer n.room.noteFreed()
	if replaced, _ := n.gateway.given.at(path.Join(to.name(), newName)); replaced != nil {
		n.gateway.given.forget(replaced)
	}
	return fs.ToErrno(syscall.Rename(n.below(name), to.below(newName)))
}
