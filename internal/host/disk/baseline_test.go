package disk

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"
)

func TestChangesCoverEveryDifferenceFromTheBaseline(t *testing.T) {
	s, data := newStore(t)
	m, err := s.MountRoot(t.Context(), "a", []string{t.TempDir()}, data.Run("a"))
	check(t, err)
	write := func(name string, offset, size int64) {
		file, err := os.OpenFile(filepath.Join(m.Path(), name), os.O_WRONLY|os.O_CREATE, 0o600)
		check(t, err)
		defer file.Close()
		noise := make([]byte, size)
		_, _ = rand.Read(noise)
		_, err = file.WriteAt(noise, offset)
		check(t, err)
	}
	clone := func() (*os.File, int64) {
		file, written, err := m.OpenClone()
		check(t, err)
		t.Cleanup(func() { file.Close() })
		return file, written
	}
	writtenNow := func() int64 {
		check(t, m.Sync())
		written, err := m.Written()
		check(t, err)
		return written
	}
	write("kept", 0, 16<<20)
	write("deleted", 0, 1<<20)
	first, written := clone()
	check(t, s.KeepBaseline("a", "first", first))
	if now := writtenNow(); now != written {
		t.Errorf("with no write since the clone, Written went from %d to %d", written, now)
	}
	write("kept", 5<<20, 100)
	if writtenNow() == written {
		t.Error("Written missed a write")
	}
	write("new", 0, 1<<20)
	check(t, os.Remove(filepath.Join(m.Path(), "deleted")))
	check(t, m.Sync())
	check(t, m.Trim())
	second, _ := clone()
	write("kept", 0, 1<<20) // The guest goes on.
	check(t, m.Sync())

	baseline, err := s.OpenBaseline("a", "first")
	check(t, err)
	defer baseline.Close()
	patched, err := os.ReadFile(fdPath(baseline))
	check(t, err)
	var changed int64
	check(t, Changes(baseline, second, func(offset, length int64) {
		changed += length
		_, err := second.ReadAt(patched[offset:offset+length], offset)
		check(t, err)
	}))
	whole, err := os.ReadFile(fdPath(second))
	check(t, err)
	if !bytes.Equal(patched, whole) || changed > 8<<20 {
		t.Errorf("%d bytes count as changed; they cover every difference: %v", changed, bytes.Equal(patched, whole))
	}

	check(t, m.Unmount())
	check(t, s.Remove("a"))
	if _, err := s.OpenBaseline("a", "first"); err == nil {
		t.Error("the baseline outlived its image")
	}
}
