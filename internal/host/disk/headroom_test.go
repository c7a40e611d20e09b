package disk

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

// exhaust takes every inode or every block of the file system, or both.
func exhaust(t *testing.T, dir, prefix string, inodes, blocks bool) {
	t.Helper()
	big, err := os.OpenFile(filepath.Join(dir, "big"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(t, err)
	defer release(big)
	for i := 0; inodes && err == nil; i++ {
		err = os.WriteFile(filepath.Join(dir, prefix+strconv.Itoa(i)), nil, 0o600)
	}
	for blocks {
		info, statErr := big.Stat()
		check(t, statErr)
		if err = unix.Fallocate(int(big.Fd()), 0, info.Size(), blockSize); err != nil {
			break
		}
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
}

func TestAFullImageMountsWritableAndKeepsItsQuota(t *testing.T) {
	s, data := newStore(t)
	layers := []string{t.TempDir()}
	for name, c := range map[string]struct{ inodes, blocks, noHeadroom bool }{
		"inodes":             {inodes: true},
		"blocks":             {blocks: true},
		"both":               {inodes: true, blocks: true},
		"inodes-no-headroom": {inodes: true, noHeadroom: true},
		"blocks-no-headroom": {blocks: true, noHeadroom: true},
		"both-no-headroom":   {inodes: true, blocks: true, noHeadroom: true},
	} {
		t.Run(name, func(t *testing.T) {
			check(t, s.Create(t.Context(), name, MinSize))
			m, err := s.MountRoot(t.Context(), name, layers, data.Run(name))
			check(t, err)
			put(t, m.Path(), "note", "kept")
			if c.noHeadroom {
				check(t, os.RemoveAll(filepath.Join(m.imageDir(), headroomDir)))
			}
			var sizes []int64
			for round := range 2 {
				exhaust(t, m.Path(), strconv.Itoa(round)+"-", c.inodes, c.blocks)
				check(t, m.Sync())
				before, err := m.Space()
				check(t, errors.Join(err, m.Unmount()))
				m, err = s.MountRoot(t.Context(), name, layers, data.Run(name))
				check(t, err)
				wantFile(t, m.Path(), "note", "kept")
				check(t, os.Chmod(m.Path()+"/note", 0o640))
				after, err := m.Space()
				check(t, err)
				if gain := after.Free - before.Free; gain < 0 || gain > 64<<10 {
					t.Errorf("the free room went from %d to %d", before.Free, after.Free)
				}
				info, err := os.Stat(s.Path(name))
				check(t, err)
				sizes = append(sizes, info.Size())
			}
			if sizes[1] != sizes[0] || (!c.noHeadroom && sizes[0] != MinSize) {
				t.Errorf("an image with headroom was enlarged: its sizes are %v", sizes)
			}
			check(t, m.Unmount())
			run(t, "e2fsck", "-fn", s.Path(name))
		})
	}
}

func TestWhatStandsInTheWayOfAMountPointIsMovedAside(t *testing.T) {
	s, data := newStore(t)
	layer := t.TempDir()
	put(t, layer, "scratch", "kept")
	check(t, os.Symlink("volumes", layer+"/volumes"))
	check(t, s.Create(t.Context(), "root", MinSize))
	m, err := s.MountRoot(t.Context(), "root", []string{layer}, data.Run("root"))
	check(t, err)
	entries, err := os.ReadDir(m.Path())
	check(t, err)
	if len(entries) != 2 || entries[0].Name() == "scratch" || entries[1].Name() == "volumes" {
		t.Errorf("the root holds %v", entries)
	} else {
		wantFile(t, m.Path(), entries[0].Name(), "kept")
	}
	check(t, m.Unmount())
}
