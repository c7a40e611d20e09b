package stall

import (
	"net/http"
)

// pieceBytes is the most that a write must deliver to count as movement.
const pieceBytes = 128 << 10

func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

func (x *exchange) EnableFullDuplex() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.drains = false
	return x.control.EnableFullDuplex()
}

func (x *exchange) WriteHeader(status int) {
	if status < http.StatusOK { // Any other status is sent with the first write.
		x.beginWrite()
		defer x.endWrite()
	}
	x.ResponseWriter.WriteHeader(status)
}

func (x *exchange) Write(data []byte) (int, error) {
	return writeInPieces(data, func(piece []byte) (int, error) {
		x.beginWrite()
		defer x.endWrite()
		return x.ResponseWriter.Write(piece)
	})
}

func writeInPieces(data []byte, write func([]byte) (int, error)) (written int, err error) {
	for {
		n, err := write(data[written:min(written+pieceBytes, len(data))])
		written += n
		if err != nil || written == len(data) {
			return written, err
		}
	}
}

func (x *exchange) FlushError() error {
	x.beginWrite()
	defer x.endWrite()
	return x.control.Flush()
}

// Flush is what Connect looks for.
func (x *exchange) Flush() { _ = x.FlushError() }

func (x *exchange) beginWrite() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.drains && x.stalled == nil && !x.released {
		x.drains, x.receiving = false, false
		x.limitReads(x.drainTimeout())
	}
	x.writes++
	x.startClock()
}

func (x *exchange) endWrite() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.writes--
	x.resetClock()
}
