package chunk

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"torpor/internal/base/fault"
)

// Memory is cut after one page in cutOdds, chosen by its content, once a chunk has minCut bytes.
const (
	minCut  = Size / 4
	cutOdds = 64
)

var zeros [Size]byte

var buffers = sync.Pool{New: func() any { return new([Size]byte) }}

// Upload stores the files of one manifest. Close it only after that manifest is stored: until then
// it alone keeps their chunks from being swept.
type Upload struct {
	// ExpectNew sends chunks without asking whether the bucket has them, which halves the requests when few
	// are there. It may be changed between files.
	ExpectNew bool

	store  *Store
	began  time.Time
	kept   map[string]bool // guarded by store.sweepMu
	stored sync.Map        // hashes that need no request
	sent   atomic.Int64
}

// BeginUpload takes the files of the manifest that this one will replace. Their chunks are known
// to be stored.
func (s *Store) BeginUpload(previous ...File) *Upload {
	upload := &Upload{store: s, began: time.Now(), kept: map[string]bool{}}
	upload.noteStored(previous)
	s.sweepMu.Lock()
	defer s.sweepMu.Unlock()
	s.uploads[upload] = false
	return upload
}

// Close ends the upload.
func (u *Upload) Close() {
	u.store.sweepMu.Lock()
	defer u.store.sweepMu.Unlock()
	u.store.uploads[u] = true
	u.store.dropClosedUploads()
}

// Keep protects any object from being swept. Call it before looking whether the object is there. If a sweep
// is deleting that very object, Keep waits until it has gone.
func (u *Upload) Keep(ctx context.Context, key string) error {
	u.store.sweepMu.Lock()
	u.kept[key] = true
	gone := u.store.deleting[key]
	u.store.sweepMu.Unlock()
	if gone == nil {
		return nil
	}
	select {
	case <-gone:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Kept returns the keys of the objects that the upload counts on so far.
func (u *Upload) Kept() []string {
	u.store.sweepMu.Lock()
	defer u.store.sweepMu.Unlock()
	return slices.Collect(maps.Keys(u.kept))
}

// Began is when the upload first looked for an object, or earlier.
func (u *Upload) Began() time.Time { return u.began }

// Sent is how many compressed bytes have gone to the bucket.
func (u *Upload) Sent() int64 { return u.sent.Load() }

// PutFile stores a file that does not change meanwhile, cut at every multiple of Size. That suits
// a disk, whose blocks stay in place. It does not read holes.
func (u *Upload) PutFile(ctx context.Context, file *os.File) (File, error) {
	info, err := file.Stat()
	if err != nil {
		return File{}, err
	}
	whole, offset := File{Size: info.Size()}, int64(0)
	whole.Chunks, err = u.putAll(ctx, func(buffer []byte) (int64, []byte, error) {
		data, err := file.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return 0, nil, nil
		} else if err != nil {
			return 0, nil, err
		}
		start := data / Size * Size
		offset, buffer = start+Size, buffer[:min(Size, whole.Size-start)]
		_, err = file.ReadAt(buffer, start)
		return start, buffer, err
	})
	return whole, err
}

// PutPages stores a file of memory pages. A checkpoint packs its pages together, so one new page
// moves all that follow. Cuts that depend on content move with them.
func (u *Upload) PutPages(ctx context.Context, file *os.File) (whole File, err error) {
	whole.Chunks, err = u.putAll(ctx, func(buffer []byte) (int64, []byte, error) {
		start := whole.Size
		n, err := file.ReadAt(buffer, start)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		data := firstCut(buffer[:n])
		whole.Size += int64(len(data))
		return start, data, err
	})
	return whole, err
}

func firstCut(data []byte) []byte {
	for end := int(minCut); end <= len(data); end += blockSize {
		if crc32.ChecksumIEEE(data[end-blockSize:end])%cutOdds == 0 {
			return data[:end]
		}
	}
	return data
}

// PutStream stores all that write writes.
func (u *Upload) PutStream(ctx context.Context, write func(io.Writer) error) (File, error) {
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		written <- write(writer)
		_ = writer.Close()
	}()
	var whole File
	chunks, err := u.putAll(ctx, func(buffer []byte) (int64, []byte, error) {
		start := whole.Size
		n, _ := io.ReadFull(reader, buffer) // The only error of this pipe is its end.
		whole.Size += int64(n)
		return start, buffer[:n], nil
	})
	_ = reader.Close()
	whole.Chunks = chunks
	return whole, cmp.Or(err, <-written)
}

// putAll stores the pieces that next reads into the buffer it is given, up to an empty one.
func (u *Upload) putAll(ctx context.Context, next func(buffer []byte) (offset int64, data []byte, err error)) ([]Chunk, error) {
	var (
		mu     sync.Mutex
		chunks []Chunk
	)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for groupCtx.Err() == nil {
		buffer := buffers.Get().(*[Size]byte)
		offset, data, err := next(buffer[:])
		if err != nil {
			return nil, errors.Join(err, group.Wait())
		}
		if len(data) == 0 {
			break
		}
		group.Go(func() error {
			defer buffers.Put(buffer)
			if isZero(data) {
				return nil
			}
			chunk := Chunk{Offset: offset, Length: int64(len(data)), Hash: hashOf(data)}
			mu.Lock()
			chunks = append(chunks, chunk)
			mu.Unlock()
			return u.put(groupCtx, chunk, data)
		})
	}
	if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
		return nil, err
	}
	slices.SortFunc(chunks, func(a, b Chunk) int { return cmp.Compare(a.Offset, b.Offset) })
	return chunks, nil
}

func (u *Upload) put(ctx context.Context, chunk Chunk, data []byte) error {
	if err := u.Keep(ctx, chunk.Key()); err != nil {
		return err
	}
	// If another goroutine is still sending this hash and fails, the whole upload fails with it.
	_, known := u.stored.Swap(chunk.Hash, true)
	if !u.store.isDamaged(chunk) {
		if known {
			return nil
		}
		if !u.ExpectNew {
			if found, err := u.store.bucket.Has(ctx, chunk.Key()); found || err != nil {
				return err
			}
		}
	}
	if err := fault.Point("archive.chunk"); err != nil {
		return err
	}
	packed := u.store.encoder.EncodeAll(data, nil)
	if err := u.store.bucket.Put(ctx, chunk.Key(), packed); err != nil {
		return err
	}
	u.store.damaged.Delete(chunk.Hash)
	u.sent.Add(int64(len(packed)))
	return nil
}

func isZero(data []byte) bool { return bytes.Equal(data, zeros[:len(data)]) }
