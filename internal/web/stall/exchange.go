package stall

import (
	"context"
	"net/http"
	"sync"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
)

const (
	// abandonTimeout is how long a read may go on once its handler has returned, as a proxy's can.
	abandonTimeout = time.Second
	// forever stands for no deadline. A zero deadline would make HTTP/2 create a new timer for the next deadline,
	// even on a stream that has closed.
	forever = 100 * 365 * 24 * time.Hour
)

// exchange is one request and its answer, with the clock that ends them when they stall. It is the
// handler's http.ResponseWriter.
//
// Setting a deadline fails only on a closed connection, which the next read or write reports.
type exchange struct {
	http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration
	cancel  context.CancelCauseFunc
	http2   bool

	mu    sync.Mutex
	timer *time.Timer
	// due is when the request will have stalled. It is zero while no byte is awaited.
	due time.Time
	// writes counts the writes in progress. reading is closed when the read in progress ends.
	writes  int
	reading chan struct{}
	// unread means that the body has neither ended nor failed, and receiving that it is also in use.
	unread, receiving bool
	// drains means that net/http will read the rest of the body before it sends the header.
	drains  bool
	watched bool
	// stalled is set once the clock has run out.
	stalled error
	// released means that the connection was hijacked, or the handler has returned.
	released bool
}

func newExchange(w http.ResponseWriter, r *http.Request, timeout time.Duration, cancel context.CancelCauseFunc) *exchange {
	x := &exchange{
		ResponseWriter: w, control: http.NewResponseController(w), timeout: timeout, cancel: cancel,
		http2: r.ProtoMajor == 2, unread: r.ContentLength != 0, drains: r.ProtoMajor == 1,
	}
	x.limitReads(forever)
	x.limitWrites(forever)
	return x
}

// limitReads sets the read deadline, unless the body has ended. The deadline would then apply to the background
// read by which net/http notices that a client has left.
func (x *exchange) limitReads(left time.Duration) {
	if x.unread {
		_ = x.control.SetReadDeadline(time.Now().Add(left))
	}
}

func (x *exchange) limitWrites(left time.Duration) {
	_ = x.control.SetWriteDeadline(time.Now().Add(left))
}

func (x *exchange) drainTimeout() time.Duration { return min(x.timeout, maxDrainTimeout) }

func (x *exchange) watch() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.watched = true
	x.startClock()
}

// startClock starts the clock, unless it is running. The caller must hold mu.
func (x *exchange) startClock() {
	if x.due.IsZero() {
		x.resetClock()
	}
}

// resetClock notes that bytes have moved. The clock also runs between the reads of a body that is in use, since
// nothing else would notice that the client of a stuck handler had gone. The caller must hold mu.
func (x *exchange) resetClock() {
	awaited := x.writes > 0 || x.receiving || x.watched
	if !awaited || x.released || x.stalled != nil {
		x.due = time.Time{}
		if x.timer != nil {
			x.timer.Stop()
		}
		return
	}
	x.due = time.Now().Add(x.timeout)
	if x.timer == nil {
		x.timer = time.AfterFunc(x.timeout, x.expire)
	} else {
		x.timer.Reset(x.timeout)
	}
}

func (x *exchange) expire() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.due.IsZero() || time.Now().Before(x.due) { // The clock was reset as it ran out.
		return
	}
	x.stalled = sandbox.Errorf(sandbox.Invalid,
		"the request was ended because no byte of it had moved for %s: send it again", units.FormatDuration(x.timeout))
	x.cancel(x.stalled)
	x.limitReads(-time.Second)
	if x.writes > 0 {
		x.limitWrites(-time.Second)
	} else { // The handler may still say why it ends.
		x.limitWrites(x.drainTimeout())
	}
}

// finish sets the deadlines of what net/http does after the handler: it drains the rest of the body,
// and sends the rest of the answer.
func (x *exchange) finish() {
	x.mu.Lock()
	abandoned := x.reading
	if !x.released && x.stalled == nil {
		x.limitWrites(x.drainTimeout() + x.timeout)
		if abandoned != nil {
			x.limitReads(abandonTimeout)
		} else {
			x.limitReads(x.drainTimeout())
		}
	}
	x.released = true
	x.resetClock()
	x.mu.Unlock()
	// If net/http found a read in progress, it would interrupt that and then drain with no deadline.
	if abandoned != nil && !x.http2 {
		<-abandoned
	}
}
