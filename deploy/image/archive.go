package main

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/klauspost/compress/gzip"
)

// archive writes a layer. It has no times or owners, so equal files give equal bytes.
type archive struct {
	*tar.Writer
	dirs map[string]bool
}

func newArchive(w io.Writer) *archive {
	return &archive{Writer: tar.NewWriter(w), dirs: map[string]bool{".": true}}
}

func compress(w io.Writer, fill func(*archive) error) error {
	compressor := gzip.NewWriter(w)
	files := newArchive(compressor)
	return errors.Join(fill(files), files.Close(), compressor.Close())
}

// addTree adds the files beneath dir, but for those that leftOut, which may be nil, picks.
func (a *archive) addTree(dir, target string, leftOut func(name string) bool) error {
	tree := os.DirFS(dir)
	return fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || (leftOut != nil && leftOut(name)) {
			return err
		}
		info, err := fs.Stat(tree, name)
		if err != nil {
			return err
		}
		data, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		return a.addFile(path.Join(target, name), info.Mode()&0o100 != 0, data)
	})
}

func (a *archive) addFile(name string, executable bool, data []byte) error {
	header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(data))}
	if executable {
		header.Mode = 0o755
	}
	if err := errors.Join(a.addDir(path.Dir(name)), a.WriteHeader(header)); err != nil {
		return err
	}
	_, err := a.Write(data)
	return err
}

func (a *archive) addDir(name string) error {
	if a.dirs[name] {
		return nil
	}
	a.dirs[name] = true
	return errors.Join(a.addDir(path.Dir(name)), a.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755}))
}
