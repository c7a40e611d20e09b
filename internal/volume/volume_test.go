package volume

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"torpor/internal/host/capacity"
	"torpor/internal/host/datadir"
	"torpor/internal/host/disk"
	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/test/isolate"
)

func TestMain(m *testing.M) { isolate.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func member() context.Context {
	return sandbox.WithActor(context.Background(), sandbox.Actor{Team: "blue", Role: sandbox.RoleMember})
}

func newOptions(t *testing.T) Options {
	t.Helper()
	dir := datadir.Dir(t.TempDir())
	records, err := store.Open(t.Context(), dir.Database())
	check(t, err)
	disks, err := disk.Open(t.Context(), dir)
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(disks.Close(), records.Close())) })
	return Options{
		Store: records, Disks: disks, Reserve: capacity.NewDisk(disks, func() int64 { return 0 }), Dir: dir,
		HoldStorage: func(context.Context, string, func() int64) (func(), error) { return func() {}, nil },
		Deleted:     func(context.Context, string) {},
	}
}

func openService(t *testing.T, options Options) *Service {
	t.Helper()
	s, err := Open(t.Context(), options)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func newContent(t *testing.T) *Content {
	t.Helper()
	s := openService(t, newOptions(t))
	v, err := s.Create(member(), Request{Name: "data", SizeBytes: disk.MinSize})
	check(t, err)
	content, err := s.OpenContent(t.Context(), v.ID, func(store.Volume) error { return nil })
	check(t, err)
	t.Cleanup(content.Close)
	return content
}

func TestLinksNeverLeadOutside(t *testing.T) {
	c, outside := newContent(t), t.TempDir()
	secret := filepath.Join(outside, "secret")
	check(t, os.WriteFile(secret, []byte("secret"), 0o600))
	check(t, errors.Join(
		c.root.Symlink(outside, "absolute"),
		c.root.Symlink(strings.Repeat("../", 20)+outside, "relative"),
		c.root.Symlink(secret, "file"),
	))
	for _, name := range []string{"absolute/secret", "relative/secret", "../../.." + secret, "file"} {
		if file, err := c.Open(name); err == nil || sandbox.KindOf(err) == sandbox.Internal {
			t.Errorf("Open(%s) = %v, %v", name, file, err)
		}
		if _, err := c.List(filepath.Dir(name)+"/relative", 1); err == nil {
			t.Errorf("listed through %s", name)
		}
		_, _ = c.Update(name, Attributes{Mode: new(uint32(0o777))})
		_, _ = c.MakeDir(name+"-dir", Attributes{}, true)
		_, _ = c.Write(name, strings.NewReader("changed"), Attributes{}, true)
		_ = c.Remove(name)
	}
	entries, err := c.List("/", MaxDepth)
	check(t, err)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Path, "/absolute/") || strings.HasPrefix(entry.Path, "/relative/") {
			t.Errorf("the listing has %s", entry.Path)
		}
	}
	check(t, c.Remove("absolute"))

	left, _ := os.ReadDir(outside)
	data, _ := os.ReadFile(secret)
	if info, err := os.Stat(secret); err != nil || len(left) != 1 || string(data) != "secret" || info.Mode() != 0o600 {
		t.Errorf("the folder outside was changed: %v, %q, %v", left, data, err)
	}
}

func TestAPipeIsNotRead(t *testing.T) {
	c := newContent(t)
	check(t, syscall.Mkfifo(filepath.Join(c.root.Name(), "pipe"), 0o600))
	if _, err := c.Open("pipe"); sandbox.KindOf(err) != sandbox.Invalid {
		t.Errorf("Open = %v, want a refusal", err)
	}
	if _, err := c.List("pipe", 1); sandbox.KindOf(err) != sandbox.Invalid {
		t.Errorf("List = %v, want a refusal", err)
	}
}

func TestAFailedWriteKeepsTheOldFile(t *testing.T) {
	c := newContent(t)
	_, err := c.Write("note", strings.NewReader("old"), Attributes{}, true)
	check(t, err)
	for want, data := range map[sandbox.Kind]io.Reader{
		sandbox.Invalid: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF)),
		sandbox.NoSpace: strings.NewReader(strings.Repeat("x", 2*disk.MinSize)),
	} {
		if _, err := c.Write("note", data, Attributes{}, true); sandbox.KindOf(err) != want {
			t.Errorf("Write = %v, want %s", err, want)
		}
		if entries, err := c.List("/", 1); err != nil || len(entries) != 1 || entries[0].Size != 3 {
			t.Errorf("the volume holds %v (%v), want the old file alone", entries, err)
		}
	}
}

func TestDeleteWaitsForARelease(t *testing.T) {
	s := openService(t, newOptions(t))
	_, err := s.Create(member(), Request{Name: "data"})
	check(t, err)
	mounts, release, err := s.Resolve(t.Context(), "blue", []sandbox.Mount{{Name: "data", Path: "/data/"}})
	check(t, err)
	v, err := s.Get(member(), "data")
	check(t, err)
	if want := (sandbox.Mount{VolumeID: v.ID, Name: "data", Path: "/data"}); mounts[0] != want {
		t.Errorf("Resolve = %v, want %v", mounts[0], want)
	}
	refused := func(why string) {
		t.Helper()
		if withdrawn, err := s.withdraw(t.Context(), v.Volume); withdrawn || err != nil {
			t.Fatalf("withdraw = %t, %v for a volume that is %s", withdrawn, err, why)
		}
	}
	refused("held")
	dir := s.Dir.Run("guests", "volumes")
	check(t, s.Attach(t.Context(), mounts, dir))
	release()
	refused("attached")
	check(t, errors.Join(s.Detach(dir), s.Detach(dir), s.Delete(member(), "data", false)))
	if _, err := os.Stat(s.Disks.Path(v.ID)); err == nil {
		t.Error("the image is left")
	}
}

func TestAHalfMadeVolumeIsRemovedAtStart(t *testing.T) {
	options := newOptions(t)
	check(t, options.Store.AddVolume(t.Context(), store.Volume{ID: "volhalf", Team: "blue", Name: "data"}))
	check(t, options.Disks.Create(t.Context(), "volhalf", disk.MinSize))
	_, err := openService(t, options).Create(member(), Request{Name: "data"})
	check(t, err)
	if _, err := os.Stat(options.Disks.Path("volhalf")); err == nil {
		t.Error("its image is left")
	}
}
