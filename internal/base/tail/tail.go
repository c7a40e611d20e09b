// Package tail keeps the end of an output of any length.
package tail

import "strings"

// Buffer holds the last bytes added to it. It is not safe for concurrent use.
type Buffer struct {
	limit int
	data  []byte
	added int64
}

// New returns a buffer that keeps limit bytes.
func New(limit int) *Buffer { return &Buffer{limit: limit} }

// Add appends data.
func (b *Buffer) Add(data []byte) {
	b.added += int64(len(data))
	b.data = append(b.data, data...)
	// Trimming only at twice the limit copies each byte a bounded number of times.
	if len(b.data) > 2*b.limit {
		b.data = b.data[:copy(b.data, b.data[len(b.data)-b.limit:])]
	}
}

// Write is Add for an io.Writer.
func (b *Buffer) Write(data []byte) (int, error) {
	b.Add(data)
	return len(data), nil
}

// Cut reports whether the beginning is missing.
func (b *Buffer) Cut() bool { return b.added > int64(b.limit) }

// String returns what is kept, as valid UTF-8.
func (b *Buffer) String() string {
	return strings.ToValidUTF8(string(b.data[max(len(b.data)-b.limit, 0):]), "\uFFFD")
}
