package readahead

import "os"

// backlog is a queue of bytes in a file that is used as a ring.
type backlog struct {
	capacity int64
	file     *os.File
	// head and tail count the bytes taken and added.
	head, tail int64
	// last comes after all that is in the file. It is the source's end, or a piece that did not fit.
	last *piece
}

func (b *backlog) full() bool { return b.last != nil }

func (b *backlog) push(p piece) {
	if p.err != nil || b.tail-b.head+int64(len(p.data)) > b.capacity || b.write(p.data) != nil {
		b.last = &p
	}
}

func (b *backlog) write(data []byte) error {
	if b.file == nil {
		file, err := os.CreateTemp("", "torpor-")
		if err != nil {
			return err
		}
		_ = os.Remove(file.Name()) // An unlinked file is not left behind, however the process ends.
		b.file = file
	}
	for at, rest := b.tail, data; len(rest) > 0; {
		n, err := b.file.WriteAt(rest[:min(int64(len(rest)), b.capacity-at%b.capacity)], at%b.capacity)
		if err != nil {
			return err
		}
		at, rest = at+int64(n), rest[n:]
	}
	b.tail += int64(len(data))
	return nil
}

func (b *backlog) pop() (oldest piece, found bool) {
	if b.head == b.tail {
		found = b.last != nil
		if found {
			oldest, b.last = *b.last, nil
		}
		return oldest, found
	}
	data := make([]byte, min(pieceBytes, b.tail-b.head, b.capacity-b.head%b.capacity))
	n, err := b.file.ReadAt(data, b.head%b.capacity)
	b.head += int64(len(data))
	if b.head == b.tail {
		b.head, b.tail = 0, 0 // This keeps the file no larger than the largest backlog.
	}
	if waiting := b.last; waiting != nil {
		b.last = nil
		b.push(*waiting)
	}
	return piece{data[:n], err}, true
}

func (b *backlog) close() {
	if b.file != nil {
		_ = b.file.Close()
	}
}
