package stall

import (
	"io"
	"net/http"
)

// body is a request's body, whose reads run the clock of its exchange.
type body struct {
	exchange *exchange
	source   io.Reader
}

func (b body) Read(data []byte) (int, error) {
	if err := b.exchange.beginRead(); err != nil {
		return 0, err
	}
	n, err := b.source.Read(data)
	return n, b.exchange.endRead(err)
}

// Close leaves the body to net/http, which drains it under the deadline that finish sets.
func (body) Close() error { return nil }

func (x *exchange) beginRead() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.stalled != nil {
		return x.stalled
	}
	if x.released {
		return http.ErrBodyReadAfterClose
	}
	x.reading, x.receiving = make(chan struct{}), x.unread
	x.startClock()
	return nil
}

// endRead returns the error to report for a read that ended with err.
func (x *exchange) endRead(err error) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.reading != nil {
		close(x.reading)
		x.reading = nil
	}
	if err != nil {
		x.unread, x.receiving = false, false
	}
	x.resetClock()
	if err != nil && x.stalled != nil {
		return x.stalled
	}
	return err
}
