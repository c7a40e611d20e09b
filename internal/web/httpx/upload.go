package httpx

import (
	"io"
	"net/http"
	"time"

	"torpor/internal/sandbox"
)

// drainTimeout is how long the rest of a refused upload is read.
const drainTimeout = 30 * time.Second

// Drain reads the rest of a refused upload. Most clients look at the answer only after their last
// byte, and would report a broken pipe in place of the cause.
func Drain(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(drainTimeout))
	_, _ = io.Copy(io.Discard, r.Body)
}

// DrainIfRefused drains an upload that found no room, or no place. After other errors the client has no
// right to be heard, or another worker needs the body.
func DrainIfRefused(w http.ResponseWriter, r *http.Request, err error) {
	if kind := sandbox.KindOf(err); kind == sandbox.NoSpace || kind == sandbox.Exhausted || kind == sandbox.Conflict || kind == sandbox.NotFound {
		Drain(w, r)
	}
}
