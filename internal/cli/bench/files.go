package bench

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const pieceBytes = 1 << 20

func eachFile(dir string, action func(*os.File) error) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		file, openErr := os.Open(filepath.Join(dir, entry.Name()))
		if openErr != nil {
			return openErr
		}
		err = errors.Join(err, action(file), file.Close())
	}
	return err
}

// evict takes one file out of the page cache, and leaves the rest of the host's alone.
func evict(file *os.File) error { return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }

func readAll(file *os.File) error {
	_, err := io.Copy(io.Discard, file)
	return err
}

// noise repeats one random piece for ever.
type noise []byte

func newNoise() noise {
	piece := make(noise, pieceBytes)
	_, _ = rand.Read(piece)
	return piece
}

func (n noise) Read(p []byte) (int, error) { return copy(p, n), nil }

func writeAndSync(path string, piece noise, bytes int64) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	for ; bytes > 0 && err == nil; bytes -= pieceBytes {
		_, err = file.Write(piece)
	}
	return errors.Join(err, file.Sync(), file.Close())
}
