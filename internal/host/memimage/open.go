package memimage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"torpor/internal/host/pagepack"
	"torpor/internal/sandbox"
)

// Image is a memory image that has been checked, but for its pages, which are being checked or
// are left to its engine.
type Image struct {
	Manifest
	Dir string
	// Pages identifies a file of pages, even once it has been removed.
	Pages fs.FileInfo

	sound    *Sound
	checked  chan struct{}
	pagesErr error
}

// Open checks the manifest, every file's size and every checksum but that of the pages, and starts
// on those unless they are left to the engine, or known to be sound. Damage is an error of kind
// sandbox.Damaged. The image may be removed once Open returns.
func Open(ctx context.Context, dir string, sound *Sound) (*Image, error) {
	text, err := os.ReadFile(filepath.Join(dir, manifestName))
	if err != nil {
		return nil, unreadable(manifestName, err)
	}
	manifest, err := parseManifest(text)
	if err != nil {
		return nil, err
	}
	image := &Image{Manifest: manifest, Dir: dir, sound: sound, checked: make(chan struct{})}
	for name := range manifest.Files {
		if name == pagesName {
			continue
		}
		file, err := image.open(name)
		if err == nil && IsPack(name) {
			err = file.Close()
		} else if err == nil {
			err = image.check(ctx, name, file)
		}
		if err != nil {
			return nil, err
		}
	}
	openPages := image.openFlat
	if manifest.Format == chainFormat {
		openPages = image.openChain
	}
	finish, err := openPages(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(image.checked)
		image.pagesErr = finish()
	}()
	return image, nil
}

// openFlat opens the pages of format 1. finish checks them unless they are left to the engine, and closes them.
func (i *Image) openFlat(ctx context.Context) (finish func() error, err error) {
	pages, err := i.open(pagesName)
	if err != nil {
		return nil, err
	}
	if i.Pages, err = pages.Stat(); err != nil {
		return nil, errors.Join(unreadable(pagesName, err), pages.Close())
	}
	if i.leftToEngine() {
		return pages.Close, nil
	}
	return func() error { return i.check(ctx, pagesName, pages) }, nil
}

// openChain is openFlat for format 2.
func (i *Image) openChain(ctx context.Context) (finish func() error, err error) {
	chain, err := openChain(i.Dir)
	if err != nil {
		return nil, unreadable(pagepack.IndexName, err)
	}
	if len(chain.Files) > 0 {
		if i.Pages, err = chain.Files[0].(*os.File).Stat(); err != nil {
			chain.Close()
			return nil, unreadable(chain.Packs[0].FileName(), err)
		}
	}
	return func() error {
		defer chain.Close()
		if i.ChainBytes > checkedAhead {
			return nil
		}
		err := i.sound.check(ctx, chain)
		if damage, ok := errors.AsType[*pagepack.Damage](err); ok {
			return damaged(damage.File, damage.What)
		}
		return err
	}, nil
}

// PagesBytes is the size of the guest's memory as saved.
func (i *Image) PagesBytes() int64 { return i.ChainBytes + i.Files[pagesName].Size }

// CheckPages returns what is wrong with the pages. Once it has returned nil, no damaged page can reach a guest.
func (i *Image) CheckPages() error {
	<-i.checked
	return i.pagesErr
}

func parseManifest(text []byte) (Manifest, error) {
	var outer envelope
	var manifest Manifest
	if json.Unmarshal(text, &outer) != nil || crc32.Checksum(outer.Manifest, castagnoli) != outer.CRC32C ||
		json.Unmarshal(outer.Manifest, &manifest) != nil {
		return manifest, damaged(manifestName, "does not match its checksum")
	}
	if manifest.Format > chainFormat {
		return manifest, fmt.Errorf("the memory image was written by a newer Torpor (format %d; this build knows %d)", manifest.Format, chainFormat)
	}
	for name := range manifest.Files {
		if filepath.Base(name) != name || !filepath.IsLocal(name) {
			return manifest, damaged(manifestName, "names a file outside the image")
		}
	}
	if manifest.Launch.Spec.Linux == nil {
		return manifest, damaged(manifestName, "does not say how the guest was booted")
	}
	return manifest, nil
}

func (i *Image) open(name string) (*os.File, error) {
	path := filepath.Join(i.Dir, name)
	info, err := os.Stat(path)
	if err != nil {
		return nil, unreadable(name, err)
	}
	if want := i.Files[name].Size; info.Size() != want {
		return nil, damaged(name, fmt.Sprintf("has %d bytes instead of %d", info.Size(), want))
	}
	return os.Open(path)
}

func (i *Image) check(ctx context.Context, name string, file *os.File) error {
	sum, err := checksum(ctx, file, nil)
	if err != nil {
		return unreadable(name, err)
	}
	if sum != i.Files[name] {
		return damaged(name, "does not match its checksum")
	}
	return nil
}

// unreadable reports a failure as damage only if it is permanent, since damage costs the guest its memory.
func unreadable(name string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return damaged(name, "is missing")
	case errors.Is(err, syscall.EIO):
		return damaged(name, "cannot be read from the disk")
	}
	return fmt.Errorf("read memory image: %w", err)
}

func damaged(name, what string) error {
	return sandbox.Errorf(sandbox.Damaged, "the memory image is damaged: %s %s", name, what)
}
