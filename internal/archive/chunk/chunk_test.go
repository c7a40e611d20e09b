package chunk

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"

	"torpor/internal/archive/bucket"
	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openStore(t testing.TB, dir string) *Store {
	b, err := bucket.Open("file://" + dir)
	must(t, err)
	store, err := NewStore(b)
	must(t, err)
	must(t, store.LoadDamaged(t.Context()))
	return store
}

func random(size int64) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

func newFile(t testing.TB, size int64, pieces map[int64][]byte) *os.File {
	file, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	t.Cleanup(func() { file.Close() })
	must(t, file.Truncate(size))
	for offset, data := range pieces {
		_, err := file.WriteAt(data, offset)
		must(t, err)
	}
	return file
}

func put(t testing.TB, store *Store, file *os.File, previous ...File) (File, int64) {
	upload := store.BeginUpload(previous...)
	defer upload.Close()
	stored, err := upload.PutFile(t.Context(), file)
	must(t, errors.Join(err, stored.Validate()))
	return stored, upload.Sent()
}

func TestSparseFileComesBackSparse(t *testing.T) {
	store := openStore(t, t.TempDir())
	const size = 100*units.GiB + 5
	pieces := map[int64][]byte{0: random(10), 3*Size - 7: random(20), 10 * Size: make([]byte, Size), size - 3: random(3)}
	stored, _ := put(t, store, newFile(t, size, pieces))
	if stored.Size != size || len(stored.Chunks) != 4 {
		t.Fatalf("stored %+v, want four chunks", stored)
	}

	back := newFile(t, 0, nil)
	must(t, store.GetFile(t.Context(), stored, back))
	for offset, want := range pieces {
		got := make([]byte, len(want))
		if _, err := back.ReadAt(got, offset); err != nil || !bytes.Equal(got, want) {
			t.Errorf("bytes at %d differ: %v", offset, err)
		}
	}
	info, err := back.Stat()
	must(t, err)
	if allocated := info.Sys().(*syscall.Stat_t).Blocks * 512; info.Size() != size || allocated > Size/2 {
		t.Errorf("size %d with %d allocated", info.Size(), allocated)
	}
}

func TestOnlyChangesAreSent(t *testing.T) {
	store := openStore(t, t.TempDir())
	file := newFile(t, 0, map[int64][]byte{0: random(6 * Size)})
	first, _ := put(t, store, file)
	if _, sent := put(t, store, file); sent != 0 {
		t.Errorf("sent %d bytes of a file that the bucket has", sent)
	}
	_, err := file.WriteAt([]byte("changed"), 2*Size)
	must(t, err)
	if _, sent := put(t, store, file, first); sent < Size || sent >= 2*Size {
		t.Errorf("sent %d bytes for a change to one chunk", sent)
	}
}

func TestPagesThatMovedAreNotSentAgain(t *testing.T) {
	store := openStore(t, t.TempDir())
	pages := make([]byte, 16*Size+100)
	_, _ = mathrand.NewChaCha8([32]byte{}).Read(pages)
	for round, limit := range []int64{17 * Size, 4 * Size} {
		upload := store.BeginUpload()
		stored, err := upload.PutPages(t.Context(), newFile(t, 0, map[int64][]byte{0: pages}))
		upload.Close()
		must(t, errors.Join(err, stored.Validate()))
		if sent := upload.Sent(); sent == 0 || sent > limit {
			t.Errorf("copy %d sent %d bytes, want up to %d", round+1, sent, limit)
		}
		back := newFile(t, 0, nil)
		must(t, store.GetFile(t.Context(), stored, back))
		if got, err := os.ReadFile(back.Name()); err != nil || !bytes.Equal(got, pages) {
			t.Errorf("copy %d came back as other bytes: %v", round+1, err)
		}
		pages = append(bytes.Repeat([]byte{7}, 3*blockSize), pages...)
	}
}

func TestStreamsKeepTheirOrder(t *testing.T) {
	store := openStore(t, t.TempDir())
	upload := store.BeginUpload()
	defer upload.Close()
	for _, want := range [][]byte{nil, random(1), random(Size), bytes.Join([][]byte{random(Size + 9), random(Size), nil}, make([]byte, 9*Size))} {
		stored, err := upload.PutStream(t.Context(), func(w io.Writer) error {
			_, err := w.Write(want)
			return err
		})
		must(t, errors.Join(err, stored.Validate()))
		var got bytes.Buffer
		must(t, store.GetStream(t.Context(), stored, func(r io.Reader) error {
			_, err := got.ReadFrom(r)
			return err
		}))
		if !bytes.Equal(got.Bytes(), want) {
			t.Errorf("a stream of %d bytes came back as %d other bytes", len(want), got.Len())
		}
	}
	if _, err := upload.PutStream(t.Context(), func(io.Writer) error { return io.ErrUnexpectedEOF }); err == nil {
		t.Error("a stream that broke off was taken for whole")
	}
}

func TestDamageIsReportedKeptAndRepaired(t *testing.T) {
	for name, spoil := range map[string]func(*Store, []byte) []byte{
		"flipped bit":   func(_ *Store, packed []byte) []byte { packed[len(packed)/2] ^= 1; return packed },
		"truncated":     func(_ *Store, packed []byte) []byte { return packed[:100] },
		"other content": func(s *Store, _ []byte) []byte { return s.encoder.EncodeAll(random(Size), nil) },
		"too long":      func(s *Store, _ []byte) []byte { return s.encoder.EncodeAll(make([]byte, 20*Size), nil) },
		"missing":       func(*Store, []byte) []byte { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			store := openStore(t, dir)
			file := newFile(t, 0, map[int64][]byte{0: random(2 * Size)})
			stored, _ := put(t, store, file)
			path := filepath.Join(dir, stored.Chunks[1].Key())
			packed, err := os.ReadFile(path)
			must(t, errors.Join(err, os.Remove(path)))
			spoilt := spoil(store, packed)
			if spoilt != nil {
				must(t, os.WriteFile(path, spoilt, 0o600))
			}

			if err := store.GetFile(t.Context(), stored, newFile(t, 0, nil)); sandbox.KindOf(err) != sandbox.Damaged {
				t.Fatalf("GetFile: %v", err)
			}
			store = openStore(t, dir)
			put(t, store, file, stored)
			must(t, store.Verify(t.Context(), stored))
			if kept, err := os.ReadFile(filepath.Join(dir, damagedFolder, stored.Chunks[1].Hash)); err != nil || !bytes.Equal(kept, spoilt) {
				t.Errorf("the damaged chunk was not kept: %v", err)
			}
		})
	}
}

func TestSweepSparesWhatAnUploadCountedOn(t *testing.T) {
	store := openStore(t, t.TempDir())
	file := newFile(t, 0, map[int64][]byte{0: random(10)})
	garbage, _ := put(t, store, file)
	key := garbage.Chunks[0].Key()

	sweep := store.BeginSweep()
	put(t, store, file) // finds the chunk there, and ends before the sweep reaches it
	if deleted, err := sweep.Delete(t.Context(), key); deleted || err != nil {
		t.Errorf("during the sweep, Delete = %v, %v", deleted, err)
	}
	sweep.End()

	sweep = store.BeginSweep()
	defer sweep.End()
	if deleted, err := sweep.Delete(t.Context(), key); !deleted || err != nil {
		t.Errorf("in the next sweep, Delete = %v, %v", deleted, err)
	}
}

// slowDeletes is a bucket whose deletes end when told to.
type slowDeletes struct {
	bucket.Bucket
	end chan struct{}
}

func (b slowDeletes) Delete(context.Context, string) error {
	<-b.end
	return nil
}

func TestADeleteHoldsUpOnlyThoseWhoWantItsObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := slowDeletes{end: make(chan struct{})}
		store, err := NewStore(b)
		must(t, err)
		sweep := store.BeginSweep()
		for _, key := range []string{"going", "going too"} {
			go func() { _, _ = sweep.Delete(t.Context(), key) }()
		}
		synctest.Wait()
		upload := store.BeginUpload()
		must(t, upload.Keep(t.Context(), "other"))
		kept := make(chan error, 1)
		go func() { kept <- upload.Keep(t.Context(), "going") }()
		synctest.Wait()
		if len(kept) > 0 {
			t.Error("an upload counts on an object that is being deleted")
		}
		close(b.end)
		must(t, <-kept)
	})
}
