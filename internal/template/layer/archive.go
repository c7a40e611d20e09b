package layer

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"errors"
	"hash/maphash"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"

	"torpor/internal/sandbox"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"

	// maxWindow bounds the memory that a compressed stream can ask for.
	maxWindow  = 128 << 20
	maxTrailer = 16 << 20
	bufferSize = 256 << 10
)

// Decompress undoes gzip or zstd, if the stream begins as one of those.
func Decompress(stream io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(stream, bufferSize)
	magic, _ := buffered.Peek(4) // a failed read fails again for the caller
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case bytes.Equal(magic, []byte("\x28\xb5\x2f\xfd")):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// DecompressAny also undoes bzip2 and xz, which images never use but ADD accepts.
func DecompressAny(stream io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(stream)
	magic, _ := buffered.Peek(10) // as above
	switch {
	case bytes.HasPrefix(magic, []byte("BZh")) && bytes.HasSuffix(magic, []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")):
		reader, err := xz.NewReader(buffered, maxWindow)
		return io.NopCloser(reader), err
	}
	return Decompress(buffered)
}

// ReadTar shows the entries of a tar stream, which may be compressed. It reads to the very end,
// where checksums are checked.
func ReadTar(stream io.Reader, visit Visit) error { return readTar(stream, io.Discard, visit) }

func readTar(stream io.Reader, sum io.Writer, visit Visit) error {
	decompressed, err := Decompress(stream)
	if err != nil {
		return unreadable(err)
	}
	defer func() { _ = decompressed.Close() }()
	plain := io.TeeReader(decompressed, sum)
	archive := tar.NewReader(plain)
	for {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return unreadable(err)
		}
		if climbs(entry.Name) || (entry.Typeflag == tar.TypeLink && climbs(entry.Linkname)) {
			return sandbox.Errorf(sandbox.Invalid, "the archive's entry %.200q points outside the archive", entry.Name)
		}
		if err := visit(entry, contentReader{archive}); err != nil {
			return err
		}
	}
	if _, err := io.CopyN(io.Discard, plain, maxTrailer); err == nil {
		return unreadable(errors.New("there is data after its end"))
	} else if !errors.Is(err, io.EOF) {
		return unreadable(err)
	}
	return nil
}

func climbs(name string) bool {
	name = path.Clean(name)
	return name == ".." || strings.HasPrefix(name, "../")
}

// contentReader tells a fault of the archive from one of the disk that it is copied to.
type contentReader struct{ archive io.Reader }

func (r contentReader) Read(buffer []byte) (int, error) {
	n, err := r.archive.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		err = unreadable(err)
	}
	return n, err
}

func unreadable(err error) error {
	if sandbox.KindOf(err) != sandbox.Internal {
		return err
	}
	return sandbox.Errorf(sandbox.Invalid, "not a whole tar archive: %.300v", err)
}

// Unpack adds the entries of a tar stream.
func (w *Writer) Unpack(ctx context.Context, stream io.Reader) error {
	defer w.Finish()
	return ReadTar(stream, func(entry *tar.Header, contents io.Reader) error { return w.Add(ctx, entry, contents) })
}

// Pack writes the tree as a tar stream, which a Raw Writer turns back into the same layer.
func (t *Tree) Pack(stream io.Writer) error {
	archive := tar.NewWriter(stream)
	err := t.Walk("/", func(entry *tar.Header, contents io.Reader) error {
		if err := archive.WriteHeader(entry); err != nil || contents == nil {
			return err
		}
		_, err := io.Copy(archive, contents)
		return err
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

// Apply lays one layer of an OCI image over those that the tree already holds. It writes the
// whole uncompressed stream to sum.
func (w *Writer) Apply(ctx context.Context, stream io.Reader, sum io.Writer) error {
	defer w.Finish()
	added := pathSet{seed: maphash.MakeSeed(), hashes: map[uint64]struct{}{}}
	return readTar(stream, sum, func(entry *tar.Header, contents io.Reader) error {
		name := clean(entry.Name)
		parent, base := path.Split(name)
		if !strings.Contains(name, "/"+whiteoutPrefix) {
			if err := w.Add(ctx, entry, contents); err != nil {
				return err
			}
			return added.add(name)
		}
		if err := errors.Join(checkName(name), w.Budget.charge(ctx, entry.Size)); err != nil {
			return err
		}
		switch hidden := strings.TrimPrefix(base, whiteoutPrefix); {
		case base == opaqueMarker:
			return explain(name, w.hideWithin(parent, &added))
		case hidden == "" || hidden == "." || hidden == "..":
			return sandbox.Errorf(sandbox.Invalid, "the archive's entry %.200q is not a valid whiteout", entry.Name)
		case hidden != base:
			return explain(name, w.hide(parent+hidden, &added))
		}
		return nil // the bookkeeping of the old aufs driver
	})
}

// hide removes what lower layers put at name. Whiteouts never touch their own layer's entries.
func (w *Writer) hide(name string, added *pathSet) error {
	if !added.has(name) {
		return w.Tree.Remove(name)
	}
	if info, err := w.Tree.Lstat(name); err == nil && info.IsDir() {
		return w.hideWithin(name, added)
	}
	return nil
}

func (w *Writer) hideWithin(dir string, added *pathSet) error {
	if !w.Tree.IsDir(dir) {
		return nil
	}
	names, err := w.Tree.Names(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := w.hide(path.Join(dir, name), added); err != nil {
			return err
		}
	}
	return nil
}

// pathSet holds paths and their parents by hash, so that long names cost no memory.
type pathSet struct {
	seed   maphash.Seed
	hashes map[uint64]struct{}
}

func (s *pathSet) has(name string) bool {
	_, ok := s.hashes[maphash.String(s.seed, name)]
	return ok
}

func (s *pathSet) add(name string) error {
	for ; name != "/" && !s.has(name); name = path.Dir(name) {
		s.hashes[maphash.String(s.seed, name)] = struct{}{}
	}
	if len(s.hashes) > MaxEntries {
		return errTooManyFiles()
	}
	return nil
}
