package chunk

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
)

// Changes are the chunks in which a file may differ from an earlier state of it, by offset.
type Changes map[int64]bool

// Add notes a range of bytes.
func (c Changes) Add(offset, length int64) {
	for at := offset / Size * Size; at < offset+length; at += Size {
		c[at] = true
	}
}

// PutChanges gives what PutFile would, but reads only the changes since base, which PutFile or PutChanges returned
// for a file of the same size. The caller must see to it that no sweep takes the chunks of base.
func (u *Upload) PutChanges(ctx context.Context, file *os.File, base File, changes Changes) (File, error) {
	whole := File{Size: base.Size}
	for _, chunk := range base.Chunks {
		if u.store.isDamaged(chunk) {
			changes[chunk.Offset] = true
		} else if !changes[chunk.Offset] {
			whole.Chunks = append(whole.Chunks, chunk)
		}
	}
	offsets := slices.Sorted(maps.Keys(changes))
	changed, err := u.putAll(ctx, func(buffer []byte) (int64, []byte, error) {
		if len(offsets) == 0 {
			return 0, nil, nil
		}
		start := offsets[0]
		offsets, buffer = offsets[1:], buffer[:min(Size, whole.Size-start)]
		_, err := file.ReadAt(buffer, start)
		return start, buffer, err
	})
	whole.Chunks = append(whole.Chunks, changed...)
	slices.SortFunc(whole.Chunks, func(a, b Chunk) int { return cmp.Compare(a.Offset, b.Offset) })
	return whole, err
}

// KeepFile is Keep for every chunk of a file.
func (u *Upload) KeepFile(ctx context.Context, file File) error {
	for _, chunk := range file.Chunks {
		if err := u.Keep(ctx, chunk.Key()); err != nil {
			return err
		}
	}
	return nil
}

// Inherit lets an upload that has stored nothing yet count on the files that an earlier one has kept since
// they were last named. It counts as begun when that one did.
func (u *Upload) Inherit(earlier *Upload, files ...File) {
	u.began = earlier.began
	u.noteStored(files)
}

func (u *Upload) noteStored(files []File) {
	for _, file := range files {
		for _, chunk := range file.Chunks {
			u.stored.Store(chunk.Hash, true)
		}
	}
}

// IsSound reports whether no chunk of a file is known to be damaged.
func (s *Store) IsSound(file File) bool { return !slices.ContainsFunc(file.Chunks, s.isDamaged) }

func (s *Store) isDamaged(chunk Chunk) bool {
	_, damaged := s.damaged.Load(chunk.Hash)
	return damaged
}
