package memimage

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
)

func TestASoundChainIsReadAgainOnlyIfItMayDiffer(t *testing.T) {
	// rot spoils a pack as a disk would, with no new time.
	rot := func(t *testing.T, pack string) {
		info, err := os.Stat(pack)
		check(t, err)
		flipBit(t, pack)
		check(t, os.Chtimes(pack, time.Time{}, info.ModTime()))
	}
	for name, test := range map[string]struct {
		spoil func(t *testing.T, pack string)
		found bool
	}{
		"written to": {flipBit, true},
		// Nothing real does this. It shows that the pages were not read.
		"changed in the page cache": {rot, false},
		"spoilt on the disk": {func(t *testing.T, pack string) {
			rot(t, pack)
			file, err := os.Open(pack)
			check(t, err)
			defer file.Close()
			check(t, file.Sync())
			check(t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			// Pages can leave the cache only where there is a disk, which /tmp may lack.
			t.Setenv("TMPDIR", "/var/tmp")
			g := newGuest(t, 1)
			g.change(0, modelPages, 1, false)
			dir, sound := g.snapshot(), new(Sound)
			checkPages := func() error {
				image, err := Open(t.Context(), dir, sound)
				check(t, err)
				return image.CheckPages()
			}
			chain, err := openChain(dir)
			check(t, err)
			defer chain.Close()
			pack := filepath.Join(dir, chain.Packs[0].FileName())
			check(t, os.Chtimes(pack, time.Time{}, time.Now().Add(-time.Minute)))
			check(t, checkPages())
			test.spoil(t, pack)
			// Before Linux 6.5, nothing is known to be cached.
			blind := unix.Cachestat(uint(chain.Files[0].(*os.File).Fd()), &unix.CachestatRange{}, &unix.Cachestat_t{}, 0) != nil
			for range 2 {
				if err := checkPages(); (sandbox.KindOf(err) == sandbox.Damaged) != (test.found || blind) {
					t.Errorf("got %v", err)
				}
			}
		})
	}
}
