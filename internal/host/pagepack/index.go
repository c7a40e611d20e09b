// Package pagepack stores a guest's memory as a chain of packs, so that a save writes only the pages that changed.
//
// A pack is a file of pages that never changes. An index says which slot of which pack holds each page of memory.
// Beside each page is its sum: a keyed hash of its number and content. The sum tells a save whether the page has
// changed, and a load whether it is damaged. docs/storage.md has the layout.
//
// engine/build.sh also compiles this package into gVisor, so it imports only the standard library.
package pagepack

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"sort"
)

const (
	// PageBytes is the size of a page.
	PageBytes = 4096
	// IndexName is the index's file in a memory image.
	IndexName = "pages.index"

	keyBytes    = 16
	headerBytes = keyBytes + 4
	idBytes     = 8
	runBytes    = 16
	// maxPacks is below the number of files that one call to a sentry can carry.
	maxPacks = 100
)

var (
	order = binary.LittleEndian

	errBadIndex = errors.New(IndexName + " is not an index of pages")
)

// PackID names a pack. It is random, so that a name stands for the same bytes on every host.
type PackID uint64

// NewPackID returns a name that no pack has.
func NewPackID() PackID {
	var id [idBytes]byte
	_, _ = rand.Read(id[:]) // It never fails.
	return PackID(order.Uint64(id[:]))
}

// FileName is the pack's file in a memory image.
func (id PackID) FileName() string { return fmt.Sprintf("pack-%016x.img", uint64(id)) }

// Run is a stretch of pages that lie in consecutive slots of one pack.
type Run struct {
	Page, Count uint32
	// Pack is a position in Index.Packs.
	Pack, Slot uint32
}

// Index says where each saved page is.
type Index struct {
	// Key is kept from the guest, which therefore cannot make a changed page pass for the old one.
	Key   [keyBytes]byte
	Packs []PackID
	// Runs are in the order of their pages, and do not overlap.
	Runs []Run
}

// NewIndex returns an index of no pages, with a new key.
func NewIndex() Index {
	var index Index
	_, _ = rand.Read(index.Key[:]) // It never fails.
	return index
}

// Bytes returns the content of the index's file.
func (x Index) Bytes() []byte {
	data := order.AppendUint32(append([]byte(nil), x.Key[:]...), uint32(len(x.Packs)))
	for _, id := range x.Packs {
		data = order.AppendUint64(data, uint64(id))
	}
	for _, run := range x.Runs {
		for _, field := range [...]uint32{run.Page, run.Count, run.Pack, run.Slot} {
			data = order.AppendUint32(data, field)
		}
	}
	return data
}

// ReadIndex reads an index's file, which may come from a sentry that cannot be trusted.
func ReadIndex(file io.ReaderAt) (Index, error) {
	data, err := io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64))
	if err != nil {
		return Index{}, err
	}
	if len(data) < headerBytes {
		return Index{}, errBadIndex
	}
	index := Index{Key: [keyBytes]byte(data)}
	packs, data := order.Uint32(data[keyBytes:]), data[headerBytes:]
	if packs > maxPacks || len(data) < int(packs)*idBytes || (len(data)-int(packs)*idBytes)%runBytes != 0 {
		return Index{}, errBadIndex
	}
	for range packs {
		index.Packs, data = append(index.Packs, PackID(order.Uint64(data))), data[idBytes:]
	}
	index.Runs = make([]Run, 0, len(data)/runBytes)
	for end := uint32(0); len(data) > 0; data = data[runBytes:] {
		run := Run{order.Uint32(data), order.Uint32(data[4:]), order.Uint32(data[8:]), order.Uint32(data[12:])}
		if run.Page < end || run.Count == 0 || run.Count > math.MaxUint32-max(run.Page, run.Slot) || run.Pack >= packs {
			return Index{}, errBadIndex
		}
		index.Runs, end = append(index.Runs, run), run.Page+run.Count
	}
	return index, nil
}

// Use is how much of a pack an index needs.
type Use struct {
	// Bytes is the size of the pages, and End is the least size of a file that holds them.
	Bytes, End int64
}

// Uses returns the Use of each pack.
func (x Index) Uses() []Use {
	uses := make([]Use, len(x.Packs))
	for _, run := range x.Runs {
		use := &uses[run.Pack]
		use.Bytes += int64(run.Count) * PageBytes
		use.End = max(use.End, pageOffset(run.Slot+run.Count-1)+PageBytes)
	}
	return uses
}

// within yields the parts of runs that lie in a stretch of pages, cut so that none crosses a group.
func (x Index) within(first, count uint32) func(yield func(Run) bool) {
	return func(yield func(Run) bool) {
		from := sort.Search(len(x.Runs), func(i int) bool { return x.Runs[i].Page+x.Runs[i].Count > first })
		for _, run := range x.Runs[from:] {
			if run.Page >= first+count {
				return
			}
			for page, end := max(run.Page, first), min(run.Page+run.Count, first+count); page < end; {
				slot := run.Slot + page - run.Page
				part := Run{page, min(end-page, leftInGroup(slot)), run.Pack, slot}
				if !yield(part) {
					return
				}
				page += part.Count
			}
		}
	}
}

// appendRun adds a run that follows the others, and joins it to the last if it can.
func appendRun(runs []Run, run Run) []Run {
	if len(runs) > 0 {
		last := &runs[len(runs)-1]
		if last.Pack == run.Pack && last.Page+last.Count == run.Page && last.Slot+last.Count == run.Slot {
			last.Count += run.Count
			return runs
		}
	}
	return append(runs, run)
}
