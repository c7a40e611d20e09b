package pagepack

import (
	"bytes"
	"io"
	"slices"
	"sync"
	"sync/atomic"
)

// Span is a stretch of pages to save.
type Span struct {
	Page, Count uint32
	// Unloaded pages are still as Save.Origin has them.
	Unloaded bool
}

// Save writes the pages that differ from a parent's to a new pack.
//
// The result refers to a page of the parent only if that has the sum which the page has now. So any parent
// gives a right result, and a recent one gives a small pack.
type Save struct {
	Parent *Chain
	// Origin is what the memory was loaded from. With it, unloaded pages that the parent has too are not read.
	Origin *Chain
	// Spans are in the order of their pages, and do not overlap.
	Spans []Span
	// Read returns as many pages from first on as would fill buffer, which it may use. Workers call it at once.
	Read func(first uint32, buffer []byte) ([]byte, error)
	// SkipZeros leaves pages of zeros out of the result, which is then good only as a parent.
	SkipZeros bool
	// Stop returns an error when the save should end early.
	Stop    func() error
	Workers int

	Pack io.WriterAt
	ID   PackID
}

// Run returns the index of the saved pages. It names only the packs that it needs.
func (s Save) Run() (Index, error) {
	pieces := cut(s.Spans)
	runs := make([][]Run, len(pieces))
	var next atomic.Int64
	var slots atomic.Uint32
	errs := make([]error, max(1, s.Workers))
	var workers sync.WaitGroup
	for n := range errs {
		workers.Go(func() {
			// An error ends the other workers too.
			defer next.Store(int64(len(pieces)))
			w := &worker{Save: s, slots: &slots}
			w.hash, errs[n] = newHasher(s.Parent.Key)
			for errs[n] == nil {
				i := next.Add(1) - 1
				if i >= int64(len(pieces)) {
					return
				}
				runs[i], errs[n] = w.save(pieces[i])
			}
		})
	}
	workers.Wait()
	for _, err := range errs {
		if err != nil {
			return Index{}, err
		}
	}
	return s.index(slices.Concat(runs...)), nil
}

// cut returns the same pages in spans of at most 1 MiB.
func cut(spans []Span) []Span {
	var pieces []Span
	for _, span := range spans {
		for span.Count > 0 {
			count := min(span.Count, leftInGroup(span.Page))
			pieces = append(pieces, Span{span.Page, count, span.Unloaded})
			span.Page, span.Count = span.Page+count, span.Count-count
		}
	}
	return pieces
}

// index takes runs that number the parent's packs and then the new one.
func (s Save) index(runs []Run) Index {
	index := Index{Key: s.Parent.Key}
	ids := append(slices.Clone(s.Parent.Packs), s.ID)
	for _, run := range runs {
		at := slices.Index(index.Packs, ids[run.Pack])
		if at < 0 {
			at, index.Packs = len(index.Packs), append(index.Packs, ids[run.Pack])
		}
		run.Pack = uint32(at)
		index.Runs = appendRun(index.Runs, run)
	}
	return index
}

// fate is what a save does with one page.
type fate byte

const (
	unread fate = iota
	kept
	written
	skipped
)

var zeros [PageBytes]byte

// worker saves one piece at a time.
type worker struct {
	Save
	hash *hasher
	// slots counts the pages of the new pack.
	slots *atomic.Uint32

	parent, origin stored
	fates          [groupPages]fate
	buffer         [groupPages * PageBytes]byte
	// pages and sums begin with those of the piece that are to be written.
	pages   [groupPages * PageBytes]byte
	sums    [groupPages * sumBytes]byte
	changed uint32
}

func (w *worker) save(piece Span) ([]Run, error) {
	if err := w.Stop(); err != nil {
		return nil, err
	}
	w.parent.lookUp(w.Parent, piece)
	w.changed = 0
	clear(w.fates[:])
	if piece.Unloaded && w.Origin != nil && w.Origin.Key == w.Parent.Key {
		w.origin.lookUp(w.Origin, piece)
		for i := range piece.Count {
			if w.parent.found[i] && w.origin.found[i] && bytes.Equal(w.parent.sum(i), w.origin.sum(i)) {
				w.fates[i] = kept
			}
		}
	}
	for from := uint32(0); from < piece.Count; {
		to := from
		for to < piece.Count && w.fates[to] == unread {
			to++
		}
		if err := w.compare(piece, from, to); err != nil {
			return nil, err
		}
		from = to + 1
	}
	slot, err := w.write()
	if err != nil {
		return nil, err
	}
	var runs []Run
	for i, fate := range w.fates[:piece.Count] {
		switch fate {
		case kept:
			runs = appendRun(runs, Run{piece.Page + uint32(i), 1, w.parent.pack[i], w.parent.slot[i]})
		case written:
			runs = appendRun(runs, Run{piece.Page + uint32(i), 1, uint32(len(w.Parent.Packs)), slot})
			slot++
		default: // A skipped page has no place in the index.
		}
	}
	return runs, nil
}

// compare reads a part of a piece, and decides the fate of its pages.
func (w *worker) compare(piece Span, from, to uint32) error {
	if from == to {
		return nil
	}
	content, err := w.Read(piece.Page+from, w.buffer[:(to-from)*PageBytes])
	if err != nil {
		return err
	}
	for i := from; i < to; i++ {
		page := content[(i-from)*PageBytes:][:PageBytes]
		switch {
		case w.parent.found[i] && bytes.Equal(w.hash.sum(piece.Page+i, page), w.parent.sum(i)):
			w.fates[i] = kept
		case w.SkipZeros && bytes.Equal(page, zeros[:]):
			w.fates[i] = skipped
		default:
			// The sum is that of the copy, so that the two match even if the page is changing.
			copied := w.pages[w.changed*PageBytes:][:PageBytes]
			copy(copied, page)
			copy(w.sums[w.changed*sumBytes:], w.hash.sum(piece.Page+i, copied))
			w.fates[i] = written
			w.changed++
		}
	}
	return nil
}

// write adds the changed pages to the pack, and returns the slot of the first.
func (w *worker) write() (uint32, error) {
	first := w.slots.Add(w.changed) - w.changed
	for done := uint32(0); done < w.changed; {
		slot := first + done
		count := min(w.changed-done, leftInGroup(slot))
		if _, err := w.Pack.WriteAt(w.sums[done*sumBytes:][:count*sumBytes], sumOffset(slot)); err != nil {
			return 0, err
		}
		if _, err := w.Pack.WriteAt(w.pages[done*PageBytes:][:count*PageBytes], pageOffset(slot)); err != nil {
			return 0, err
		}
		done += count
	}
	return first, nil
}
