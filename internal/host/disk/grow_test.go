package disk

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestAFullImageGrowsWithItsFilesAndInodeNumbers(t *testing.T) {
	s, data := newStore(t)
	layers, text := []string{t.TempDir()}, strings.Repeat("kept", 1<<18)
	inode := func(m *Mount) uint64 {
		info, err := os.Stat(filepath.Join(m.Path(), "note"))
		check(t, err)
		return info.Sys().(*syscall.Stat_t).Ino
	}
	check(t, s.Create(t.Context(), "full", 64<<20))
	m, err := s.MountRoot(t.Context(), "full", layers, data.Run("full"))
	check(t, err)
	put(t, m.Path(), "note", text)
	exhaust(t, m.Path(), "", true, true)
	check(t, m.Sync())
	before := inode(m)

	// The copies are as a loss of power leaves an image. The larger needs more room for its tables than the image has.
	for name, growth := range map[string]int64{"little": 16 << 20, "much": 200 << 30} {
		copyRaw(t, s, "full", name)
		check(t, s.Grow(t.Context(), name, growth))
		grown, err := s.MountRoot(t.Context(), name, layers, data.Run(name))
		check(t, err)
		wantFile(t, grown.Path(), "note", text)
		space, err := grown.Space()
		if after := inode(grown); after != before || space.Free < growth*3/4 {
			t.Errorf("%s: the inode went from %d to %d, and %d bytes are free", name, before, after, space.Free)
		}
		if used, _ := s.Allocated(name); used > 128<<20 {
			t.Errorf("%s takes %d bytes of the host's disk", name, used)
		}
		check(t, errors.Join(err, grown.Unmount()))
	}
	check(t, m.Unmount())
}
