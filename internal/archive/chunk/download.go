package chunk

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"torpor/internal/base/fault"
	"torpor/internal/sandbox"
)

const (
	// maxPacked allows for data that zstd makes slightly longer.
	maxPacked = 2 * Size
	blockSize = 4096
)

// GetFile fills an empty file, leaving holes wherever there are blocks of zeros.
func (s *Store) GetFile(ctx context.Context, file File, into *os.File) error {
	if err := into.Truncate(file.Size); err != nil {
		return err
	}
	return s.getAll(ctx, file, func(chunk Chunk, data []byte) error { return writeSparse(into, chunk.Offset, data) })
}

// Verify reads every chunk of a file. It goes on past a damaged one, so that the next upload
// repairs them all.
func (s *Store) Verify(ctx context.Context, file File) error {
	damage := make(chan error, 1)
	err := eachChunk(ctx, file, func(ctx context.Context, chunk Chunk) error {
		_, err := s.get(ctx, chunk)
		if sandbox.KindOf(err) != sandbox.Damaged {
			return err
		}
		select {
		case damage <- err:
		default:
		}
		return nil
	})
	close(damage)
	return cmp.Or(<-damage, err)
}

// GetStream gives read the file's bytes in order. If both fail, the download's error is returned.
func (s *Store) GetStream(ctx context.Context, file File, read func(io.Reader) error) error {
	reader, writer := io.Pipe()
	fetched := make(chan error, 1)
	go func() {
		err := s.writeInOrder(ctx, file, writer)
		fetched <- err
		_ = writer.CloseWithError(err)
	}()
	readErr := read(reader)
	_ = reader.Close()
	if err := <-fetched; err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return readErr
}

func (s *Store) writeInOrder(ctx context.Context, file File, w io.Writer) error {
	var written int64
	writeAt := func(offset int64, data []byte) (err error) {
		for ; written < offset && err == nil; written += min(Size, offset-written) {
			_, err = w.Write(zeros[:min(Size, offset-written)])
		}
		written += int64(len(data))
		if err == nil && len(data) > 0 {
			_, err = w.Write(data)
		}
		return err
	}
	for batch := range slices.Chunk(file.Chunks, transfers) {
		var window [transfers][]byte
		err := s.getAll(ctx, File{Chunks: batch}, func(chunk Chunk, data []byte) error {
			window[slices.Index(batch, chunk)] = data
			return nil
		})
		for i := 0; err == nil && i < len(batch); i++ {
			err = writeAt(batch[i].Offset, window[i])
		}
		if err != nil {
			return err
		}
	}
	return writeAt(file.Size, nil)
}

func (s *Store) getAll(ctx context.Context, file File, use func(Chunk, []byte) error) error {
	return eachChunk(ctx, file, func(ctx context.Context, chunk Chunk) error {
		data, err := s.get(ctx, chunk)
		if err != nil {
			return err
		}
		return use(chunk, data)
	})
}

func eachChunk(ctx context.Context, file File, work func(context.Context, Chunk) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(transfers)
	for _, chunk := range file.Chunks {
		if groupCtx.Err() != nil {
			break
		}
		group.Go(func() error { return work(groupCtx, chunk) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// get asks twice before it calls a chunk damaged, since the fault may have been on the way.
func (s *Store) get(ctx context.Context, chunk Chunk) ([]byte, error) {
	if err := fault.Point("fetch.chunk"); err != nil {
		return nil, err
	}
	var (
		packed []byte
		err    error
	)
	for range 2 {
		if packed, err = s.bucket.Get(ctx, chunk.Key(), maxPacked); err != nil {
			break
		}
		if data, err := s.decoder.DecodeAll(packed, nil); err == nil && int64(len(data)) == chunk.Length && hashOf(data) == chunk.Hash {
			return data, nil
		}
	}
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing && sandbox.KindOf(err) != sandbox.Damaged {
		return nil, err
	}
	s.damaged.Store(chunk.Hash, true)
	// An upload may now write over the chunk. If this copy fails, the error below still stands.
	_ = s.bucket.Put(ctx, damagedFolder+"/"+chunk.Hash, packed)
	if missing {
		return nil, sandbox.Errorf(sandbox.Damaged,
			"the archive is damaged: %s is missing; put it back from a backup of the archive", chunk.Key())
	}
	return nil, sandbox.Errorf(sandbox.Damaged,
		"the archive is damaged: %s does not match its checksum, and was kept; put it back from a backup of the archive", chunk.Key())
}

func writeSparse(file *os.File, offset int64, data []byte) error {
	start := 0 // start is where the run of unwritten blocks begins.
	flush := func(end int) error {
		_, err := file.WriteAt(data[start:end], offset+int64(start))
		return err
	}
	for at := 0; at < len(data); at += blockSize {
		if end := min(at+blockSize, len(data)); isZero(data[at:end]) {
			if err := flush(at); err != nil {
				return err
			}
			start = end
		}
	}
	return flush(len(data))
}
