package layer

import (
	"cmp"
	"context"
	"io"
	"os"
	"strings"

	"torpor/internal/base/units"
	"torpor/internal/host/capacity"
	"torpor/internal/sandbox"
)

// The limits on what is unpacked.
const (
	DefaultMaxBytes = 20 * units.GiB
	MaxEntries      = 2_000_000
	maxDepth        = 256
	maxPathBytes    = 4000

	// blockBytes is what the smallest entry costs, so that empty ones cannot fill a disk for free.
	blockBytes = 4 * units.KiB
	// roomStep is how much may be written between two looks at the host's free space.
	roomStep = 8 * units.MiB
)

// Budget is shared by all the writes of one build or upload.
type Budget struct {
	MaxBytes int64
	// Quota, if set, may refuse the bytes that have been charged in all.
	Quota func(bytes int64) error
	// Reserve is nil if the caller has reserved room for all that it writes.
	Reserve *capacity.Disk
	// Evict, if set, tries to free some disk before a write is refused for lack of it.
	Evict func(context.Context)

	bytes   int64
	entries int
	// room is what may be written before the next look at the host's free space.
	room int64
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
		size := int64(len(data))
		if err := cmp.Or(left.spend(size), left.takeRoom(ctx, size)); err != nil {
			return 0, err
		}
		return file.Write(data)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

// charge is called before an entry is written. Room for a file's contents is taken as they arrive.
func (b *Budget) charge(ctx context.Context, size int64) error {
	b.entries++
	if b.entries > MaxEntries {
		return errTooManyFiles()
	}
	return cmp.Or(b.spend(max(size, blockBytes)), b.takeRoom(ctx, blockBytes))
}

func (b *Budget) spend(size int64) error {
	if size > b.MaxBytes-b.bytes {
		return b.TooLarge()
	}
	b.bytes += size
	if b.Quota == nil {
		return nil
	}
	return b.Quota(b.bytes)
}

// takeRoom refuses a write that would eat into the host's reserve.
func (b *Budget) takeRoom(ctx context.Context, size int64) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if size > b.room && b.Reserve != nil {
		step := max(size, roomStep)
		err := b.Reserve.Check(ctx, capacity.ForNewData, step)
		if sandbox.KindOf(err) == sandbox.NoSpace && b.Evict != nil {
			b.Evict(ctx)
			err = b.Reserve.Check(ctx, capacity.ForNewData, step)
		}
		if err != nil {
			return err
		}
		b.room = step
	}
	b.room -= size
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
