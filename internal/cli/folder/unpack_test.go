package folder

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func archiveOf(t testing.TB, headers ...tar.Header) []byte {
	var stream bytes.Buffer
	archive := tar.NewWriter(&stream)
	for _, header := range headers {
		must(t, archive.WriteHeader(&header))
	}
	must(t, archive.Close())
	return stream.Bytes()
}

// Each of these aims at the file "kept" beside the destination.
var escapes = map[string][]tar.Header{
	"by name":           {{Name: "../kept"}},
	"through a link":    {{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "up/kept"}},
	"by a hard link":    {{Name: "same", Typeflag: tar.TypeLink, Linkname: "../kept"}},
	"through two links": {{Name: "here", Typeflag: tar.TypeSymlink, Linkname: "."}, {Name: "up", Typeflag: tar.TypeSymlink, Linkname: "here/.."}, {Name: "up/kept"}},
}

// unpackBeside fails the test if anything beside the destination has changed.
func unpackBeside(t *testing.T, stream []byte) (dir string, skipped []string, err error) {
	parent := t.TempDir()
	dir, kept := filepath.Join(parent, "destination"), filepath.Join(parent, "kept")
	must(t, os.WriteFile(kept, []byte("kept"), 0o600))
	err = Unpack(bytes.NewReader(stream), dir, func(name string) { skipped = append(skipped, name) })
	entries, _ := os.ReadDir(parent)
	if content, _ := os.ReadFile(kept); len(entries) != 2 || string(content) != "kept" {
		t.Errorf("beside the destination are %v, and the file holds %q", entries, content)
	}
	return dir, skipped, err
}

func TestUnpackWritesNothingOutside(t *testing.T) {
	for name, headers := range escapes {
		if _, _, err := unpackBeside(t, archiveOf(t, headers...)); err == nil {
			t.Errorf("an escape %s was not refused", name)
		}
	}
}

func TestUnpackReplacesLinksAndDropsPrivileges(t *testing.T) {
	dir, skipped, err := unpackBeside(t, archiveOf(t,
		tar.Header{Name: "program", Typeflag: tar.TypeSymlink, Linkname: "../kept"},
		tar.Header{Name: "program", Mode: 0o6700},
		tar.Header{Name: "pipe", Typeflag: tar.TypeFifo},
	))
	must(t, err)
	info, err := os.Lstat(filepath.Join(dir, "program"))
	must(t, err)
	if info.Mode() != fs.FileMode(0o700) || len(skipped) != 1 || skipped[0] != "pipe" {
		t.Errorf("the file is %v, and %q were skipped", info.Mode(), skipped)
	}
}

func FuzzUnpack(f *testing.F) {
	for _, headers := range escapes {
		f.Add(archiveOf(f, headers...))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		for archive := tar.NewReader(bytes.NewReader(stream)); ; {
			header, err := archive.Next()
			if err != nil {
				break
			}
			if header.Size > 1<<20 { // A sparse entry may claim any size, and would fill the disk.
				return
			}
		}
		_, _, _ = unpackBeside(t, stream)
	})
}
