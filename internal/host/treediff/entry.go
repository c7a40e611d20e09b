package treediff

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"torpor/internal/guest/wire"
)

const (
	pieceBytes       = 256 << 10
	maxBootFileBytes = 1 << 20
)

// entry is one name in a directory of an overlay. A nil entry is a name that does not exist.
type entry struct {
	unix.Stat_t
	parent *os.File
	name   string
}

func (e *entry) is(fileType uint32) bool { return e != nil && e.Mode&unix.S_IFMT == fileType }

// same compares type, permissions, owner and content. A change of times alone does not count.
func (c *comparison) same(ctx context.Context, was, now *entry) (bool, error) {
	switch {
	case was.Mode != now.Mode || was.Uid != now.Uid || was.Gid != now.Gid || was.Rdev != now.Rdev:
		return false, nil
	case now.is(unix.S_IFLNK):
		wasTarget, wasErr := was.target(c.buffers[0])
		nowTarget, nowErr := now.target(c.buffers[1])
		return bytes.Equal(wasTarget, nowTarget), errors.Join(wasErr, nowErr)
	case !now.is(unix.S_IFREG):
		return true, nil
	case was.Size != now.Size:
		return false, nil
	case c.SameHistory && was.Ino == now.Ino && was.Ctim == now.Ctim:
		return true, nil
	}
	return c.sameContent(ctx, was, now)
}

func (e *entry) target(buffer []byte) ([]byte, error) {
	size, err := unix.Readlinkat(int(e.parent.Fd()), e.name, buffer)
	return buffer[:max(size, 0)], err
}

// sameContent skips the holes that both files have, since a sparse file can be far larger than its disk.
func (c *comparison) sameContent(ctx context.Context, was, now *entry) (bool, error) {
	first, err := openIn(was.parent, was.name, 0)
	if err != nil {
		return false, err
	}
	defer first.Close()
	second, err := openIn(now.parent, now.name, 0)
	if err != nil {
		return false, err
	}
	defer second.Close()
	for offset := int64(0); offset < now.Size; offset += pieceBytes {
		offset = min(nextData(first, offset, now.Size), nextData(second, offset, now.Size))
		size := min(pieceBytes, now.Size-offset)
		_, firstErr := first.ReadAt(c.buffers[0][:size], offset)
		_, secondErr := second.ReadAt(c.buffers[1][:size], offset)
		if err := errors.Join(firstErr, secondErr, ctx.Err()); err != nil || !bytes.Equal(c.buffers[0][:size], c.buffers[1][:size]) {
			return false, err
		}
	}
	return true, nil
}

// nextData returns the first offset from this one on that is not in a hole, or else size.
func nextData(file *os.File, offset, size int64) int64 {
	next, err := file.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size
	}
	return max(next, offset)
}

// isBootFile reports whether a file is just what the guest's agent makes of it at a boot.
func isBootFile(path string, was, now *entry) bool {
	content := wire.BootFiles[path]
	return content != nil && now.is(unix.S_IFREG) && now.Mode&0o7777 == 0o644 && now.Uid == 0 && now.text() == content(was.text())
}

// text is empty for anything but a small regular file.
func (e *entry) text() string {
	if !e.is(unix.S_IFREG) || e.Size > maxBootFileBytes {
		return ""
	}
	file, err := openIn(e.parent, e.name, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(file)
	return string(text)
}
