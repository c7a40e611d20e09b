package bench

import (
	"crypto/rand"
	"errors"
	"hash/crc32"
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

// readAndHash reads a file and hashes it, with the hash that memory images use.
func readAndHash(file *os.File) error {
	_, err := io.CopyBuffer(crc32.New(crc32.MakeTable(crc32.Castagnoli)), io.NewSectionReader(file, 0, 1<<62), make([]byte, 256<<10))
	return err
}

// openElsewhere reports whether another process has a file open. The kernel grants a file's write lease only to
// its sole opener.
func openElsewhere(file *os.File) bool {
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		return true
	}
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	return false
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
