package bucketfs

import (
	"context"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

const (
	// closeTimeout is how long a close waits for its upload, which then goes on by itself.
	closeTimeout  = 10 * time.Second
	retryInterval = 2 * time.Second
	// openFlags keep an open from waiting, should an object claim to be a pipe.
	openFlags = syscall.O_CLOEXEC | syscall.O_NOFOLLOW | syscall.O_NONBLOCK
)

// NoUploadAtClose is a flag for the server's own creates. Each program that the server starts closes its copy of
// every open file, and must not wait for an upload. The flag has no other meaning here, since access times are not kept.
const NoUploadAtClose = syscall.O_NOATIME

// handle is one open of a file.
type handle struct {
	node   *node
	fd     int
	writes bool
}

// draft is a file that is being written. s3fs drops the changes of a file whose upload fails at its
// last close, so the draft keeps the file open until an upload has succeeded.
type draft struct {
	fd      int
	writers int
	change  *change
	// size is the file's. taken is the room that it has grown by since its last upload.
	size, taken      int64
	unsent, retrying bool
}

func (n *node) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	writes, access := flags&syscall.O_ACCMODE != syscall.O_RDONLY, syscall.O_RDONLY
	if writes {
		access = syscall.O_RDWR
	}
	fd, began := -1, time.Now()
	err := n.onFile(
		func(open int) (err error) { fd, err = duplicate(open); return err },
		func(name string) (err error) { fd, err = syscall.Open(name, access|openFlags, 0); return err })
	if err != nil {
		return nil, 0, n.explain(err, began)
	}
	h, errno := n.adopt(fd, writes)
	return h, 0, errno
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	fd := -1
	child, errno := n.add(ctx, name, out, func(target string) (err error) {
		fd, err = syscall.Open(target, syscall.O_CREAT|syscall.O_RDWR|openFlags, mode)
		return err
	})
	if errno != 0 {
		_ = syscall.Close(fd)
		return nil, nil, 0, errno
	}
	file, _ := child.Operations().(*node)
	h, errno := file.adopt(fd, true)
	if errno == 0 {
		file.mu.Lock()
		defer file.mu.Unlock()
		file.markUnsent()
	}
	if flags&NoUploadAtClose != 0 {
		return child, h, fuse.FOPEN_NOFLUSH, errno
	}
	return child, h, 0, errno
}

// adopt makes a handle of a descriptor, or closes it.
func (n *node) adopt(fd int, writes bool) (*handle, syscall.Errno) {
	if writes {
		if err := n.addWriter(fd); err != nil {
			_ = syscall.Close(fd)
			return nil, fs.ToErrno(err)
		}
	}
	h := &handle{node: n, fd: fd, writes: writes}
	n.addHandle(h)
	return h, 0
}

func (n *node) addWriter(fd int) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.draft == nil {
		var stat syscall.Stat_t
		if err := syscall.Fstat(fd, &stat); err != nil {
			return err
		}
		own, err := duplicate(fd)
		if err != nil {
			return err
		}
		n.draft = &draft{fd: own, size: stat.Size, change: n.gateway.changes.begin(n.name)}
	}
	n.draft.writers++
	return nil
}

// markUnsent needs n.mu, and a draft.
func (n *node) markUnsent() {
	if !n.draft.unsent {
		n.draft.unsent = true
		n.noteUpload(n, upload{})
	}
}

// growTo needs n.mu, and a draft.
func (n *node) growTo(size int64) syscall.Errno {
	if more := size - n.draft.size; more > 0 {
		if errno := n.room.take(more); errno != 0 {
			return errno
		}
		n.draft.size, n.draft.taken = size, n.draft.taken+more
	}
	n.markUnsent()
	n.gateway.given.noteWrite(n)
	return 0
}

func (n *node) truncate(size int64) syscall.Errno {
	opened, _, errno := n.Open(context.Background(), syscall.O_RDWR)
	if errno != 0 {
		return errno
	}
	h, _ := opened.(*handle)
	defer func() { _ = h.Release(context.Background()) }() // A failed upload is repeated.
	n.mu.Lock()
	defer n.mu.Unlock()
	if size == 0 {
		// The guest means to replace whatever is there now.
		n.gateway.changes.end(n.draft.change)
		n.draft.change = n.gateway.changes.begin(n.name)
	}
	if size == n.draft.size {
		return 0
	}
	if errno := n.growTo(size); errno != 0 {
		return errno
	}
	if err := syscall.Ftruncate(n.draft.fd, size); err != nil {
		return fs.ToErrno(err)
	}
	if size < n.draft.size {
		// The room is free only once the bucket has the shorter file.
		n.draft.size = size
		defer n.room.noteFreed()
		return n.uploadLocked()
	}
	return 0
}

func (h *handle) Read(_ context.Context, to []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	count, err := syscall.Pread(h.fd, to, offset)
	return fuse.ReadResultData(to[:max(count, 0)]), fs.ToErrno(err)
}

func (h *handle) Write(_ context.Context, data []byte, offset int64) (uint32, syscall.Errno) {
	n := h.node
	n.mu.Lock()
	defer n.mu.Unlock()
	if errno := n.growTo(offset + int64(len(data))); errno != 0 {
		return 0, errno
	}
	count, err := syscall.Pwrite(h.fd, data, offset)
	return uint32(max(count, 0)), fs.ToErrno(err) //nolint:gosec // The kernel writes at most 1 MiB at a time.
}

// Fsync returns once the bucket has the file. A folder's changes are in the bucket already.
func (n *node) Fsync(context.Context, fs.FileHandle, uint32) (errno syscall.Errno) {
	for range maxAttempts {
		if errno = n.upload(); errno == 0 {
			break
		}
	}
	return errno
}

// Flush comes with each close. gVisor does not pass its error on, so a failed upload is tried again and reported instead.
func (h *handle) Flush(context.Context) syscall.Errno {
	if !h.writes {
		return 0
	}
	done := make(chan syscall.Errno, 1)
	go func() { done <- h.node.upload() }()
	select {
	case errno := <-done:
		return errno
	case <-time.After(closeTimeout):
		return 0
	}
}

func (h *handle) Release(context.Context) syscall.Errno {
	n := h.node
	defer n.removeHandle(h)
	if !h.writes {
		return 0
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.draft.writers--
	if n.draft.writers == 0 {
		return n.uploadLocked() // A mapping may have been written since the last close.
	}
	return 0
}

func (n *node) upload() syscall.Errno {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.uploadLocked()
}

func (n *node) uploadLocked() syscall.Errno {
	d := n.draft
	if d == nil {
		return 0
	}
	if d.unsent {
		err := syscall.Fsync(d.fd)
		if err == nil {
			err = n.storeAttributes()
		}
		if err != nil {
			n.noteUpload(n, upload{failure: err})
			if !d.retrying {
				d.retrying = true
				time.AfterFunc(retryInterval, func() { n.retry(d) })
			}
			return syscall.EIO
		}
		n.room.settle(d.taken)
		d.unsent, d.taken = false, 0
		n.noteUpload(n, upload{done: true})
	}
	if d.writers == 0 {
		_ = syscall.Close(d.fd) // It has nothing left to write.
		n.gateway.changes.end(d.change)
		n.draft = nil
	}
	return 0
}

func (n *node) retry(d *draft) {
	n.mu.Lock()
	defer n.mu.Unlock()
	d.retrying = false
	if n.draft == d {
		_ = n.uploadLocked() // A failure sets the next attempt.
	}
}
