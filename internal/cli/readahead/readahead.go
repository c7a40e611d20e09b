// Package readahead keeps a stream moving while its consumer is slow.
//
// A sandbox drops output that nobody takes for some seconds, and through the buffers of a TCP
// connection it cannot tell a slow consumer, or a pager, from a dead one.
package readahead

import (
	"io"
	"os"
	"time"
)

const pieceBytes = 64 << 10

// Limits say how hard a Reader tries.
type Limits struct {
	// Rate is the least number of bytes a second to read from the source, whatever the consumer does.
	Rate int64
	// Backlog is the most bytes to queue in a temporary file. When the file is full, the source waits.
	Backlog int64
}

type piece struct {
	data []byte
	err  error
}

// Reader passes on the bytes of its source. It makes a temporary file only if the consumer falls behind.
type Reader struct {
	source  io.ReadCloser
	ready   chan piece
	closed  chan struct{}
	current piece
}

// New starts to read source, which Close closes.
func New(source io.ReadCloser, limits Limits) *Reader {
	r := &Reader{source: source, ready: make(chan piece), closed: make(chan struct{})}
	arrived := make(chan piece)
	go r.receive(arrived)
	go r.pace(arrived, limits)
	return r
}

func (r *Reader) Read(buffer []byte) (int, error) {
	if len(r.current.data) == 0 && r.current.err == nil {
		select {
		case r.current = <-r.ready:
		case <-r.closed:
			return 0, os.ErrClosed
		}
	}
	if len(r.current.data) == 0 {
		return 0, r.current.err
	}
	n := copy(buffer, r.current.data)
	r.current.data = r.current.data[n:]
	return n, nil
}

// Close must be called once.
func (r *Reader) Close() error {
	close(r.closed)
	return r.source.Close()
}

func (r *Reader) receive(arrived chan<- piece) {
	buffer := make([]byte, pieceBytes)
	for {
		n, err := r.source.Read(buffer)
		select {
		case arrived <- piece{append([]byte(nil), buffer[:n]...), err}:
		case <-r.closed:
			return
		}
		if err != nil {
			return
		}
	}
}

// pace offers the oldest piece to the consumer, and meanwhile takes in those that are due.
func (r *Reader) pace(arrived <-chan piece, limits Limits) {
	queued := backlog{capacity: limits.Backlog}
	defer queued.close()
	due := time.NewTimer(0)
	defer due.Stop()
	var next piece
	for offering, isDue := false, false; ; {
		if !offering {
			next, offering = queued.pop()
		}
		ready, intake := r.ready, arrived
		if !offering {
			ready = nil
		} else if !isDue || queued.full() {
			intake = nil
		}
		select {
		case <-r.closed:
			return
		case <-due.C:
			isDue = true
		case ready <- next:
			offering = false
		case got := <-intake:
			isDue = false
			due.Reset(time.Duration(int64(len(got.data)) * int64(time.Second) / limits.Rate))
			if offering {
				queued.push(got)
			} else {
				next, offering = got, true
			}
		}
	}
}
