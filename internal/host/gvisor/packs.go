package gvisor

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"torpor/internal/host/pagepack"
)

// The calls here are those of engine/patches/verified-packs.patch.

const (
	packsPagesAnnotation = "dev.torpor.packs-pages"

	// NextIndexName is the index that SavePack and CopyAhead write.
	NextIndexName = "next.index"

	stateName    = "checkpoint.img"
	metadataName = "pages_meta.img"
)

// PacksPages reports whether the guest's engine saves its memory as a chain of packs.
func (l Launch) PacksPages() bool { return l.Spec.Annotations[packsPagesAnnotation] != "" }

// SavePack is Checkpoint for an engine that PacksPages. It adds to dir the guest's state, a pack of the pages
// that differ from those of the chain in dir, and NextIndexName.
func (c *Container) SavePack(ctx context.Context, dir string) error {
	return c.writePack(ctx, "Packs.Save", dir, nil, stateName, metadataName)
}

// CopyAhead adds to dir a pack and NextIndexName while the guest runs, for SavePack to build on. If little
// has changed it returns false, and the two files are of no use.
func (c *Container) CopyAhead(ctx context.Context, dir string) (copied bool, err error) {
	err = c.writePack(ctx, "Packs.CopyAhead", dir, &copied)
	return copied, err
}

// LoadOnDemand makes a restored guest leave on disk the pages that it does not touch.
func (c *Container) LoadOnDemand(ctx context.Context) error {
	return c.call(ctx, "Packs.LoadOnDemand", nil, nil)
}

func (c *Container) writePack(ctx context.Context, method, dir string, result any, more ...string) error {
	var files []*os.File
	defer func() { closeAll(files) }()
	id := pagepack.NewPackID()
	for _, name := range append([]string{id.FileName(), NextIndexName}, more...) {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	tree, err := openReadOnly(dir)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	parent, err := openChain(tree)
	if err != nil {
		return err
	}
	files = append(files, parent...)
	err = c.abandonable(ctx, func() error {
		return c.callWithFiles(ctx, method, struct{ Pack pagepack.PackID }{id}, result, files)
	})
	return likeRunsc(err)
}

// openChain opens the index in a directory and then its packs, which is how a sentry takes them.
func openChain(dir int) ([]*os.File, error) {
	file, err := openIn(dir, pagepack.IndexName)
	if err != nil {
		return nil, err
	}
	files := []*os.File{file}
	index, err := pagepack.ReadIndex(file)
	for i := 0; err == nil && i < len(index.Packs); i++ {
		if file, err = openIn(dir, index.Packs[i].FileName()); err == nil {
			files = append(files, file)
		}
	}
	if err != nil {
		closeAll(files)
		return nil, err
	}
	return files, nil
}

func openIn(dir int, name string) (*os.File, error) {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
