// Package memimage gives gVisor's checkpoints what they lack: checksums and a commit marker.
//
// An image is a flat directory of files that never change, with a manifest that is written last. In format 2
// its pages are a chain of packs, which it shares with other images. Older engines write format 1, with one file of pages.
package memimage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"torpor/internal/base/durable"
	"torpor/internal/base/fault"
	"torpor/internal/host/gvisor"
	"torpor/internal/sandbox"
)

const (
	flatFormat   = 1
	chainFormat  = 2
	manifestName = "manifest.json"
	pagesName    = "pages.img"
	readSize     = 256 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Manifest describes a complete image.
type Manifest struct {
	Format int              `json:"format"`
	Build  sandbox.Binaries `json:"build"`
	Launch gvisor.Launch    `json:"launch"`
	Files  map[string]File  `json:"files"`
	// ChainBytes is the size of the pages in format 2, whose packs may hold others as well.
	ChainBytes int64 `json:"chainBytes,omitempty"`
	// DeletedBytes is the size of the deleted files that the guest held open, which the image holds.
	DeletedBytes int64 `json:"deletedBytes,omitempty"`
}

// File is the size and CRC-32C of one file of an image. A pack has checksums of its own instead.
type File struct {
	Size   int64  `json:"size"`
	CRC32C uint32 `json:"crc32c"`
}

// envelope adds a checksum to the manifest, which tells a damaged manifest from a guest that cannot be restored.
type envelope struct {
	Manifest json.RawMessage `json:"manifest"`
	CRC32C   uint32          `json:"crc32c"`
}

// Seal syncs and checksums the files in dir, then writes the manifest. It returns the size of the
// guest's state and pages, whether or not other images share them.
func Seal(ctx context.Context, dir string, manifest Manifest) (int64, error) {
	manifest.Format, manifest.Files = flatFormat, map[string]File{}
	if manifest.Launch.PacksPages() {
		index, err := boundChain(ctx, dir)
		if err := errors.Join(err, fault.Point("save.bounded")); err != nil {
			return 0, fmt.Errorf("compact the saved pages: %w", err)
		}
		manifest.Format, manifest.ChainBytes = chainFormat, pagesBytes(index)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return 0, err
	}
	files := make([]File, len(entries))
	var sums pageSums
	var work errgroup.Group
	for i, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		work.Go(func() error { return durable.Sync(path) })
		work.Go(func() error {
			if IsPack(entry.Name()) {
				info, err := entry.Info()
				if err == nil {
					files[i].Size = info.Size()
				}
				return err
			}
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			if entry.Name() != pagesName {
				files[i], err = checksum(ctx, file, nil)
				return err
			}
			if files[i], err = checksum(ctx, file, &sums); err != nil {
				return err
			}
			return durable.WriteFile(filepath.Join(dir, sumsName), sums, 0o600)
		})
	}
	if err := work.Wait(); err != nil {
		return 0, err
	}
	size := manifest.ChainBytes + int64(len(sums))
	if manifest.Format == flatFormat {
		manifest.Files[sumsName] = File{int64(len(sums)), crc32.Checksum(sums, castagnoli)}
	}
	for i, entry := range entries {
		manifest.Files[entry.Name()] = files[i]
		if !IsPack(entry.Name()) {
			size += files[i].Size
		}
	}
	body, err := json.Marshal(manifest)
	if err != nil {
		return 0, err
	}
	text, err := json.Marshal(envelope{body, crc32.Checksum(body, castagnoli)})
	if err != nil {
		return 0, err
	}
	if err := durable.WriteFile(filepath.Join(dir, manifestName), text, 0o600); err != nil {
		return 0, err
	}
	return size, durable.Sync(filepath.Dir(dir))
}

// checksum reads the file to its end and closes it. It adds each page to sums, unless that is nil.
func checksum(ctx context.Context, file *os.File, sums *pageSums) (File, error) {
	defer func() { _ = file.Close() }()
	var sum File
	buffer := make([]byte, readSize)
	for ctx.Err() == nil {
		n, err := io.ReadFull(file, buffer)
		sum = File{sum.Size + int64(n), crc32.Update(sum.CRC32C, castagnoli, buffer[:n])}
		if sums != nil {
			sums.add(buffer[:n])
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return sum, nil
		} else if err != nil {
			return sum, err
		}
	}
	return sum, ctx.Err()
}

// Link makes a second name for an image, which takes no space and can be removed on its own.
func Link(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // a missing image is reported when it is opened
		return err
	}
	if err := os.MkdirAll(to, 0o700); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.Link(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); err != nil {
			return fmt.Errorf("link memory image: %w", err)
		}
	}
	return errors.Join(durable.Sync(to), durable.Sync(filepath.Dir(to)))
}
