package wire

import "io"

// Fill reads until buffer is full or the stream has ended. Unlike io.ReadFull, it keeps a proper end
// apart from the io.ErrUnexpectedEOF of a stream that was cut short.
func Fill(reader io.Reader, buffer []byte) (filled int, ended bool, err error) {
	for filled < len(buffer) {
		n, err := reader.Read(buffer[filled:])
		filled += n
		if err == io.EOF {
			return filled, true, nil
		}
		if err != nil {
			return filled, false, err
		}
	}
	return filled, false, nil
}
