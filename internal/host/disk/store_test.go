package disk

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/host/datadir"
	"torpor/internal/sandbox"
	"torpor/test/isolate"
)

func TestMain(m *testing.M) { isolate.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantKind(t *testing.T, err error, want sandbox.Kind) {
	t.Helper()
	if got := sandbox.KindOf(err); got != want {
		t.Fatalf("error = %v (%s), want %s", err, got, want)
	}
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", program, err, output)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// impatient shortens the wait for a lock that the test knows to be held.
func impatient(action func()) {
	defer func(usual time.Duration) { lockTimeout = usual }(lockTimeout)
	lockTimeout = 50 * time.Millisecond
	action()
}

// newHost mounts a file system of the given kind to hold a data directory, and checks afterwards
// that nothing in it is still mounted or attached.
func newHost(t *testing.T, mkfs string) datadir.Dir {
	t.Helper()
	top := t.TempDir()
	file, dir := filepath.Join(top, "host"), filepath.Join(top, "a dir,with:marks")
	check(t, os.Mkdir(dir, 0o755))
	run(t, "truncate", "-s", "1G", file)
	run(t, mkfs, "-q", file)
	run(t, "mount", "-o", "loop", file, dir)
	t.Cleanup(func() {
		eventually(t, "no loop device is left", func() bool { return t.Failed() || len(isolate.LoopDevices(dir)) == 0 })
		if left := isolate.Mounts(dir); len(left) != 1 {
			t.Errorf("mounts = %q, want the host's alone", left)
		}
		check(t, isolate.Release(top))
	})
	return datadir.Dir(dir)
}

func open(t *testing.T, data datadir.Dir) *Store {
	t.Helper()
	s, err := Open(t.Context(), data)
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(s.UnmountAllUnder(data.Run()), s.Close())) })
	return s
}

// newStore returns a store with the XFS file and one empty image, "a".
func newStore(t *testing.T) (*Store, datadir.Dir) {
	t.Helper()
	data := newHost(t, "mkfs.ext4")
	s := open(t, data)
	check(t, s.Create(t.Context(), "a", 256<<20))
	return s, data
}

func mountPlain(t *testing.T, s *Store, data datadir.Dir, name string) *Mount {
	t.Helper()
	m, err := s.MountPlain(t.Context(), name, data.Run(name))
	check(t, err)
	return m
}

func put(t *testing.T, dir, name, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
	check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
}

func wantFile(t *testing.T, dir, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || string(got) != want {
		t.Fatalf("%s = %.40q, %v; want %.40q", name, got, err, want)
	}
}

func free(t *testing.T, s *Store) int64 {
	t.Helper()
	space, err := s.Space()
	check(t, err)
	return space.Free
}

func TestClonesShareBlocksAndDiverge(t *testing.T) {
	for mkfs, wantXFSFile := range map[string]bool{"mkfs.ext4": true, "mkfs.xfs": false} {
		t.Run(mkfs, func(t *testing.T) {
			data := newHost(t, mkfs)
			s := open(t, data)
			if (s.xfs != nil) != wantXFSFile {
				t.Fatalf("XFS file = %v, want %v", s.xfs != nil, wantXFSFile)
			}
			check(t, s.Create(t.Context(), "a", 10<<30))
			if size, err := s.Allocated("a"); err != nil || size > 8<<20 {
				t.Errorf("an empty 10 GiB image takes %d bytes (%v)", size, err)
			}
			a := mountPlain(t, s, data, "a")
			big := strings.Repeat("x", 40<<20)
			put(t, a.Path(), "big", big)
			check(t, a.Sync())
			put(t, a.Path(), "note", "not yet flushed")
			before := free(t, s)
			check(t, a.CloneTo("b"))
			check(t, s.Clone("b", "c"))
			if cost := before - free(t, s); cost > 10<<20 {
				t.Errorf("two clones cost %d bytes", cost)
			}
			put(t, a.Path(), "note", "changed")
			c := mountPlain(t, s, data, "c")
			wantFile(t, c.Path(), "note", "not yet flushed")
			wantFile(t, c.Path(), "big", big)
			check(t, errors.Join(a.Unmount(), a.Unmount(), c.Unmount()))
			run(t, "e2fsck", "-fn", s.Path("c"))
		})
	}
}

func TestNothingReplacesAnImageOrLeavesHalfOfOne(t *testing.T) {
	s, _ := newStore(t)
	check(t, s.Clone("a", "b"))
	wantKind(t, s.Create(t.Context(), "a", MinSize), sandbox.Conflict)
	wantKind(t, s.Clone("b", "a"), sandbox.Conflict)
	wantKind(t, s.Clone("missing", "c"), sandbox.Damaged)
	wantKind(t, s.Create(t.Context(), "../c", MinSize), sandbox.Invalid)
	wantKind(t, s.Create(t.Context(), "c", MinSize-1), sandbox.Invalid)
	if err := s.Import(t.Context(), "c", func(*os.File) error { return fs.ErrClosed }); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("Import() = %v", err)
	}
	check(t, errors.Join(s.Remove("b"), s.Remove("b")))
	if names, err := s.List(); !slices.Equal(names, []string{"a"}) {
		t.Errorf("List() = %v, %v", names, err)
	}
}

func TestFreedSpaceGoesBackToTheHost(t *testing.T) {
	s, data := newStore(t)
	empty := free(t, s)
	m := mountPlain(t, s, data, "a")
	fill := func() {
		check(t, errors.Join(os.WriteFile(m.Path()+"/big", bytes.Repeat([]byte{1}, 60<<20), 0o600), m.Sync()))
		if used := empty - free(t, s); used < 55<<20 {
			t.Fatalf("60 MiB took %d bytes", used)
		}
	}
	returned := func() bool { return free(t, s) > empty-10<<20 }
	fill()
	check(t, errors.Join(os.Remove(m.Path()+"/big"), m.Trim()))
	eventually(t, "the file's space is back", func() bool { return s.Reclaim() == nil && returned() })
	fill()
	check(t, errors.Join(m.Unmount(), s.Remove("a")))
	eventually(t, "the image's space is back", returned)
}

func TestXFSFileGrows(t *testing.T) {
	small := newHost(t, "mkfs.ext4")
	check(t, os.WriteFile(small.Join("disks.xfs"), nil, 0o600))
	check(t, os.Truncate(small.Join("disks.xfs"), 8<<30))
	run(t, "mkfs.xfs", "-q", "-s", "size=4096", small.Join("disks.xfs"))
	if space, err := SpaceOf(open(t, small).dir); err != nil || space.Total < minXFSSize-1<<30 {
		t.Errorf("the XFS file holds %d bytes (%v)", space.Total, err)
	}
}

func TestXFSFileSuitsOldKernelsWhateverMkfsWouldChoose(t *testing.T) {
	data, bin := newHost(t, "mkfs.ext4"), t.TempDir()
	mkfs, err := FindTool("mkfs.xfs")
	check(t, err)
	// xfsprogs has had this default since 6.5. One before 5.19 lacks the feature, and so is left as it is.
	script := fmt.Sprintf("#!/bin/sh\ncase $* in *nrext64*) ;; *) %s -i nrext64=1 \"$@\" && exit ;; esac\nexec %[1]s \"$@\"\n", mkfs)
	check(t, os.WriteFile(bin+"/mkfs.xfs", []byte(script), 0o700))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	file, err := os.Open(open(t, data).xfs.file)
	check(t, err)
	defer release(file)
	if hasLaterXFSFeatures(file) {
		t.Error("Linux 5.10 could not mount the XFS file")
	}
}

func TestXFSFileIsNotMountedOverImages(t *testing.T) {
	data := newHost(t, "mkfs.ext4")
	put(t, data.Join("disks"), "a"+imageSuffix, "moved here from XFS")
	if _, err := Open(t.Context(), data); err == nil || !strings.Contains(err.Error(), "cannot reflink") {
		t.Errorf("Open() = %v", err)
	}
}

func TestXFSFileHeldElsewhereIsNotMountedAgain(t *testing.T) {
	data := newHost(t, "mkfs.ext4")
	s, err := Open(t.Context(), data)
	check(t, err)
	s.xfs.reclaim.Stop()
	holder, err := os.Open(s.dir)
	check(t, err)
	check(t, unix.Unmount(s.dir, unix.MNT_DETACH))
	impatient(func() { _, err = Open(t.Context(), data) })
	if err == nil || !strings.Contains(err.Error(), "another mount namespace") {
		t.Errorf("Open() = %v", err)
	}
	check(t, holder.Close())
	open(t, data)
}
