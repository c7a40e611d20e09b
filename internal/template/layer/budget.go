package layer

import (
	"context"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
	"torpor/internal/units"
)

// The limits on what is unpacked.
const (
	DefaultMaxBytes = 20 * units.GiB
	MaxEntries      = 2_000_000
	maxDepth        = 256
	maxPathBytes    = 4000

	// blockBytes is what the smallest entry costs, so that empty ones cannot fill a disk for free.
	blockBytes = 4 * units.KiB
	// reserveBytes is left free for sandboxes, whose disks are damaged when the host's is full.
	reserveBytes    = 2 * units.GiB
	checkSpaceEvery = 32 * units.MiB
)

// Budget is shared by all the writes of one build or upload.
type Budget struct {
	MaxBytes int64

	bytes, unchecked int64
	entries          int
}

// Spent returns the bytes charged so far.
func (b *Budget) Spent() int64 { return b.bytes }

// TooLarge returns the error for passing MaxBytes.
func (b *Budget) TooLarge() error {
	return sandbox.Errorf(sandbox.TooLarge, "it unpacks to more than %s: make it smaller, or raise `torpor serve --template-max-size`",
		units.FormatSize(b.MaxBytes))
}

// Limit returns a writer to file that may take what is left of the budget, without spending it.
// It is for a file of unknown size that is only passing through.
func (b *Budget) Limit(ctx context.Context, file *os.File) io.Writer {
	left := *b
	return writerFunc(func(data []byte) (int, error) {
		if err := left.spend(ctx, file, int64(len(data))); err != nil {
			return 0, err
		}
		return file.Write(data)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

// charge is called before an entry is written to the file system that holds dir.
func (b *Budget) charge(ctx context.Context, dir *os.File, size int64) error {
	if b.entries++; b.entries > MaxEntries {
		return errTooManyFiles()
	}
	return b.spend(ctx, dir, max(size, blockBytes))
}

func (b *Budget) spend(ctx context.Context, dir *os.File, size int64) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if size > b.MaxBytes-b.bytes {
		return b.TooLarge()
	}
	b.bytes += size
	if b.unchecked += size; b.unchecked < checkSpaceEvery {
		return nil
	}
	b.unchecked = 0
	var stat unix.Statfs_t
	if err := unix.Fstatfs(fdOf(dir), &stat); err != nil {
		return err
	}
	if free := int64(stat.Bavail) * stat.Bsize; free-size < reserveBytes {
		return sandbox.Errorf(sandbox.NoSpace, "the server's disk has only %s free: delete templates, snapshots or sandboxes", units.FormatSize(free))
	}
	return nil
}

func checkName(name string) error {
	if len(name) > maxPathBytes || strings.Count(name, "/") > maxDepth {
		return sandbox.Errorf(sandbox.TooLarge, "the path %.100q... is longer than %d bytes or deeper than %d folders", name, maxPathBytes, maxDepth)
	}
	return nil
}

func errTooManyFiles() error {
	return sandbox.Errorf(sandbox.TooLarge, "it holds more than %d files", MaxEntries)
}
