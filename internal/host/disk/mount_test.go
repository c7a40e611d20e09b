package disk

import (
	"bufio"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"torpor/internal/sandbox"
)

func TestOverlayOfManyLayers(t *testing.T) {
	s, data := newStore(t)
	var layers []string
	for i := range MaxLayers - 1 {
		layer := data.Layer(strings.Repeat("l", 64) + strconv.Itoa(i))
		put(t, layer, "top", strconv.Itoa(i))
		put(t, layer, "dir/"+strconv.Itoa(i), "here")
		layers = append(layers, layer)
	}
	layers = append(layers, layers[7])
	m, err := s.MountRoot(t.Context(), "a", layers, data.Run("a"))
	check(t, err)
	wantFile(t, m.Path(), "top", "7")
	check(t, os.Rename(m.Path()+"/dir", m.Path()+"/moved"))
	put(t, m.Path(), "top", "mine")
	wantFile(t, m.Upper(), "top", "mine")
	wantFile(t, layers[7], "top", "7")
	check(t, m.Unmount())

	m, err = s.MountRoot(t.Context(), "a", layers, data.Run("a"))
	check(t, err)
	wantFile(t, m.Path(), "moved/0", "here")
	_, err = s.MountRoot(t.Context(), "a", append(layers, "one more"), data.Run("b"))
	wantKind(t, err, sandbox.Invalid)
}

func TestFailedMountLeavesTheImageFree(t *testing.T) {
	s, data := newStore(t)
	if _, err := s.MountRoot(t.Context(), "a", []string{data.Layer("missing")}, data.Run("a")); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("MountRoot() = %v", err)
	}
	mountPlain(t, s, data, "a")
}

func TestQuotaAndWritten(t *testing.T) {
	s, data := newStore(t)
	check(t, s.Create(t.Context(), "small", MinSize))
	m := mountPlain(t, s, data, "small")
	written := func() int64 {
		check(t, m.Sync())
		count, err := m.Written()
		check(t, err)
		return count
	}
	before := written()
	if idle := written(); idle != before {
		t.Errorf("Written() went from %d to %d with no write", before, idle)
	}
	if err := os.WriteFile(m.Path()+"/big", make([]byte, MinSize), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("writing past the quota: %v", err)
	}
	if grown := written() - before; grown < MinSize/2 {
		t.Errorf("Written() grew by %d", grown)
	}
}

func TestGuestFilesAreHarmlessOnTheHost(t *testing.T) {
	s, data := newStore(t)
	m, err := s.MountRoot(t.Context(), "a", []string{t.TempDir()}, data.Run("a"))
	check(t, err)
	check(t, unix.Mknod(m.Path()+"/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
	for _, dir := range []string{m.Path(), m.Upper()} {
		if _, err := os.ReadFile(dir + "/null"); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("opening a device in %s: %v", dir, err)
		}
		var stat unix.Statfs_t
		if check(t, unix.Statfs(dir, &stat)); stat.Flags&unix.ST_NOSUID == 0 {
			t.Errorf("%s honours setuid", dir)
		}
	}
	for _, path := range []string{data.Run("a"), s.dir, s.Path("a"), s.xfs.file} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is open to other users (%v)", path, err)
		}
	}
}

func TestAnImageIsNeverMountedTwice(t *testing.T) {
	s, data := newStore(t)
	m := mountPlain(t, s, data, "a")
	// Another mount namespace keeps the mount after this one has dropped it.
	other := exec.Command("unshare", "-m", "sh", "-c", "echo; exec sleep 600")
	ready, err := other.StdoutPipe()
	check(t, errors.Join(err, other.Start()))
	_, err = bufio.NewReader(ready).ReadByte()
	check(t, errors.Join(err, unix.Unmount(m.imageDir(), 0)))
	impatient(func() {
		_, err := s.MountPlain(t.Context(), "a", data.Run("again"))
		wantKind(t, err, sandbox.Conflict)
		wantKind(t, s.Clone("a", "b"), sandbox.Conflict)
		wantKind(t, s.Remove("a"), sandbox.Conflict)
	})
	check(t, m.Unmount()) // This frees the other namespace's copy as well.
	mountPlain(t, s, data, "a")
	check(t, other.Process.Kill())
	_ = other.Wait()
}

func TestAdoptionAfterACrashWhileFrozen(t *testing.T) {
	old, data := newStore(t)
	check(t, old.Clone("a", "b"))
	root, err := old.MountRoot(t.Context(), "a", []string{t.TempDir()}, data.Run("a"))
	check(t, err)
	plain := mountPlain(t, old, data, "b")
	put(t, root.Path(), "note", "kept")
	check(t, errors.Join(ioctlOn(root.imageDir(), ioctlFreeze, nil), ioctlOn(plain.imageDir(), ioctlFreeze, nil)))
	check(t, old.Close())

	s := open(t, data)
	if _, err := s.AdoptMount("b", data.Run("a")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("adopting the wrong image: %v", err)
	}
	adopted, err := s.AdoptMount("a", data.Run("a"))
	check(t, err)
	wantFile(t, adopted.Path(), "note", "kept")
	check(t, adopted.CloneTo("c")) // Freezing fails on a frozen file system.
	check(t, s.UnmountAllUnder(data.Run("b")))
	put(t, mountPlain(t, s, data, "b").Path(), "note", "writable")
}

// copyRaw copies an image as a power loss would leave it.
func copyRaw(t *testing.T, s *Store, from, to string) {
	t.Helper()
	run(t, "cp", "--reflink=always", s.Path(from), s.Path(to))
}

func TestAnUncleanImageIsReplayed(t *testing.T) {
	s, data := newStore(t)
	m := mountPlain(t, s, data, "a")
	put(t, m.Path(), "note", "in the journal only")
	check(t, withFD(filepath.Join(m.Path(), "note"), unix.Fsync))
	copyRaw(t, s, "a", "b")
	wantFile(t, mountPlain(t, s, data, "b").Path(), "note", "in the journal only")
}

func TestDamage(t *testing.T) {
	s, data := newStore(t)
	check(t, s.Create(t.Context(), "source", MinSize))
	m := mountPlain(t, s, data, "source")
	put(t, m.Path(), "note", "precious")
	check(t, m.Unmount())
	debugfs := func(path string, requests ...string) {
		for _, request := range requests {
			run(t, "debugfs", "-w", "-R", request, path)
		}
	}
	for name, harm := range map[string]func(path string){
		"emptied":   func(path string) { check(t, os.Truncate(path, 0)) },
		"truncated": func(path string) { check(t, os.Truncate(path, MinSize/2)) },
		"zeroed":    func(path string) { run(t, "dd", "if=/dev/zero", "of="+path, "bs=4k", "count=1", "conv=notrunc") },
		"rootless":  func(path string) { debugfs(path, "ssv state 3", "clri <2>") },
	} {
		copyRaw(t, s, "source", name)
		harm(s.Path(name))
		before, _ := os.ReadFile(s.Path(name))
		_, err := s.MountPlain(t.Context(), name, data.Run(name))
		wantKind(t, err, sandbox.Damaged)
		if after, err := os.ReadFile(s.Path(name)); err != nil || !bytes.Equal(before, after) {
			t.Errorf("%s: the image was not kept as it was (%v)", name, err)
		}
	}

	debugfs(s.Path("source"), "ssv state 3", "sif /data/note links_count 5")
	m = mountPlain(t, s, data, "source")
	wantFile(t, m.Path(), "note", "precious")
	check(t, m.Unmount())
	run(t, "e2fsck", "-fn", s.Path("source"))
}
