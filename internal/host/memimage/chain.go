package memimage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"torpor/internal/host/gvisor"
	"torpor/internal/host/pagepack"
)

// An image of format 2, an image in the making and a Base each keep a chain in their directory: an
// index, and a hard link to each pack that it names. So each can be removed without a look at the others.

const (
	checkers = 2
	// maxIndexBytes is the size of an index of 256 GiB in which no two pages lie together.
	maxIndexBytes = 1 << 30
)

// IsPack reports whether a file of an image is a pack, whose name stands for the same bytes in every image.
func IsPack(name string) bool { return strings.HasPrefix(name, "pack-") }

func readIndex(path string) (pagepack.Index, error) {
	file, err := os.Open(path)
	if err != nil {
		return pagepack.Index{}, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() > maxIndexBytes {
		return pagepack.Index{}, errors.Join(err, fmt.Errorf("%s is too large", filepath.Base(path)))
	}
	return pagepack.ReadIndex(file)
}

// openChain opens the chain in dir. The directory may be removed once it returns.
func openChain(dir string) (*pagepack.Chain, error) {
	index, err := readIndex(filepath.Join(dir, pagepack.IndexName))
	if err != nil {
		return nil, err
	}
	chain := &pagepack.Chain{Index: index}
	for _, id := range index.Packs {
		file, err := os.Open(filepath.Join(dir, id.FileName()))
		if err != nil {
			chain.Close()
			return nil, err
		}
		chain.Files = append(chain.Files, file)
	}
	return chain, nil
}

// checkChain reads every page.
func checkChain(ctx context.Context, chain *pagepack.Chain) error {
	const step = readSize / pagepack.PageBytes
	work, ctx := errgroup.WithContext(ctx)
	spans := chain.Spans()
	for checker := range checkers {
		work.Go(func() error {
			buffer, turn := make([]byte, readSize), 0
			for _, span := range spans {
				for done := uint32(0); done < span.Count && ctx.Err() == nil; done += step {
					if turn++; turn%checkers != checker {
						continue
					}
					if err := chain.Read(span.Page+done, buffer[:min(step, span.Count-done)*pagepack.PageBytes]); err != nil {
						return err
					}
				}
			}
			return ctx.Err()
		})
	}
	return work.Wait()
}

func pagesBytes(index pagepack.Index) (total int64) {
	for _, use := range index.Uses() {
		total += use.Bytes
	}
	return total
}

// Advance makes the index that a sentry has just written the one of dir.
func Advance(dir string) error {
	index, err := readIndex(filepath.Join(dir, gvisor.NextIndexName))
	if err != nil {
		return fmt.Errorf("read the saved pages: %w", err)
	}
	for i, use := range index.Uses() {
		if !holds(dir, index.Packs[i], use) {
			return fmt.Errorf("the saved pages lie outside %s", index.Packs[i].FileName())
		}
	}
	return setIndex(dir, index)
}

// Revert removes from dir what a sentry has written since the last Advance.
func Revert(dir string) error {
	index, err := readIndex(filepath.Join(dir, pagepack.IndexName))
	if err != nil {
		return err
	}
	return prune(dir, index)
}

func holds(dir string, id pagepack.PackID, use pagepack.Use) bool {
	info, err := os.Stat(filepath.Join(dir, id.FileName()))
	return err == nil && info.Size() >= use.End
}

// setIndex replaces the index in dir, whose packs must be there, and removes the other packs. It syncs nothing.
func setIndex(dir string, index pagepack.Index) error {
	// The file is made anew, since a sentry may still have the old one open.
	next := filepath.Join(dir, gvisor.NextIndexName)
	if err := unlessMissing(os.Remove(next)); err != nil {
		return err
	}
	if err := os.WriteFile(next, index.Bytes(), 0o600); err != nil {
		return err
	}
	if err := os.Rename(next, filepath.Join(dir, pagepack.IndexName)); err != nil {
		return err
	}
	return prune(dir, index)
}

// prune removes the packs that index does not name, and an unfinished index.
func prune(dir string, index pagepack.Index) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		named := slices.ContainsFunc(index.Packs, func(id pagepack.PackID) bool { return id.FileName() == name })
		if name == gvisor.NextIndexName || (IsPack(name) && !named) {
			err = errors.Join(err, unlessMissing(os.Remove(filepath.Join(dir, name))))
		}
	}
	return err
}

// linkChain gives the directory to the chain of from, but for the packs that are missing or cut short.
func linkChain(from, to string, index pagepack.Index) error {
	linked := pagepack.Index{Key: index.Key}
	places := map[uint32]uint32{}
	for i, use := range index.Uses() {
		id := index.Packs[i]
		err := os.Link(filepath.Join(from, id.FileName()), filepath.Join(to, id.FileName()))
		if (err == nil || errors.Is(err, fs.ErrExist)) && holds(to, id, use) {
			places[uint32(i)], linked.Packs = uint32(len(linked.Packs)), append(linked.Packs, id)
		}
	}
	for _, run := range index.Runs {
		var found bool
		if run.Pack, found = places[run.Pack]; found {
			linked.Runs = append(linked.Runs, run)
		}
	}
	return setIndex(to, linked)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
