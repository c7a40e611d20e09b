package wire

import "io"

// Fill reads until buffer is full or the reader fails. Unlike io.ReadFull, it leaves the end of a
// stream as io.EOF, which keeps it apart from the io.ErrUnexpectedEOF of one that was cut short.
func Fill(reader io.Reader, buffer []byte) (filled int, err error) {
	for filled < len(buffer) && err == nil {
		var n int
		n, err = reader.Read(buffer[filled:])
		filled += n
	}
	return filled, err
}
