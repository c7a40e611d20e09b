package pagepack

import (
	"bytes"
	"errors"
	"io"
	"syscall"
)

// Chain is an index with its packs open. It is safe for concurrent use.
type Chain struct {
	Index
	// Files has the file of each of Index.Packs. A save refers to no pack whose file is nil.
	Files []io.ReaderAt
}

// Damage is a failure to read that another try would not cure.
type Damage struct{ File, What string }

func (d *Damage) Error() string { return d.File + " " + d.What }

// Read fills pages with those from first on, and checks each. After an error, none of them may be used.
func (c *Chain) Read(first uint32, pages []byte) error {
	hash, err := newHasher(c.Key)
	if err != nil {
		return err
	}
	missing, sums := uint32(len(pages)/PageBytes), make([]byte, min(PageBytes, len(pages)/PageBytes*sumBytes))
	for run := range c.within(first, missing) {
		content := pages[int(run.Page-first)*PageBytes:][:run.Count*PageBytes]
		if err := c.readAt(run.Pack, sums[:run.Count*sumBytes], sumOffset(run.Slot)); err != nil {
			return err
		}
		if err := c.readAt(run.Pack, content, pageOffset(run.Slot)); err != nil {
			return err
		}
		for i := range run.Count {
			if !bytes.Equal(hash.sum(run.Page+i, content[i*PageBytes:][:PageBytes]), sums[i*sumBytes:][:sumBytes]) {
				return &Damage{c.Packs[run.Pack].FileName(), "does not match its checksum"}
			}
		}
		missing -= run.Count
	}
	if missing > 0 {
		return &Damage{IndexName, "lacks a page"}
	}
	return nil
}

func (c *Chain) readAt(pack uint32, to []byte, offset int64) error {
	n, err := c.Files[pack].ReadAt(to, offset)
	switch {
	case n == len(to):
		return nil
	case errors.Is(err, io.EOF):
		return &Damage{c.Packs[pack].FileName(), "is cut short"}
	case errors.Is(err, syscall.EIO):
		return &Damage{c.Packs[pack].FileName(), "cannot be read from the disk"}
	}
	return err
}

// Spans returns the saved pages, marked as unloaded.
func (c *Chain) Spans() []Span {
	var spans []Span
	for _, run := range c.Runs {
		if last := len(spans) - 1; last >= 0 && spans[last].Page+spans[last].Count == run.Page {
			spans[last].Count += run.Count
		} else {
			spans = append(spans, Span{Page: run.Page, Count: run.Count, Unloaded: true})
		}
	}
	return spans
}

// Close closes the packs.
func (c *Chain) Close() {
	for _, file := range c.Files {
		if closer, ok := file.(io.Closer); ok {
			_ = closer.Close()
		}
	}
}

// stored is what a chain holds of at most a group's worth of consecutive pages.
type stored struct {
	found      [groupPages]bool
	pack, slot [groupPages]uint32
	sums       [groupPages * sumBytes]byte
}

func (s *stored) sum(i uint32) []byte { return s.sums[i*sumBytes:][:sumBytes] }

// lookUp leaves out the pages whose sums cannot be read, which a save then writes again. c may be nil.
func (s *stored) lookUp(c *Chain, span Span) {
	clear(s.found[:span.Count])
	if c == nil {
		return
	}
	for run := range c.within(span.Page, span.Count) {
		at := run.Page - span.Page
		if c.Files[run.Pack] == nil || c.readAt(run.Pack, s.sums[at*sumBytes:][:run.Count*sumBytes], sumOffset(run.Slot)) != nil {
			continue
		}
		for i := range run.Count {
			s.found[at+i], s.pack[at+i], s.slot[at+i] = true, run.Pack, run.Slot+i
		}
	}
}
