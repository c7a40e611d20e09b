package api

import (
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	"torpor/internal/web/httpx"
)

// keepAliveInterval is shorter than the idle limits of common proxies.
const keepAliveInterval = 15 * time.Second

// lineStream sends one JSON value a line, and flushes each. Until the first write, the handler can still answer
// with an error.
type lineStream struct {
	w http.ResponseWriter

	mu      sync.Mutex
	started bool
	ended   bool
}

// start sends the headers.
func (l *lineStream) start() error { return l.write(nil) }

func (l *lineStream) send(value any) error {
	line, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return l.write(append(line, '\n'))
}

func (l *lineStream) write(text []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return io.ErrClosedPipe
	}
	if !l.started {
		l.started = true
		l.w.Header().Set("Content-Type", "application/x-ndjson")
		l.w.Header().Set("X-Accel-Buffering", "no")
	}
	if _, err := l.w.Write(text); err != nil {
		return err
	}
	return http.NewResponseController(l.w).Flush()
}

// keepAlive sends empty lines until stop is called, which must be before the handler returns.
func (l *lineStream) keepAlive() (stop func()) {
	done := make(chan struct{})
	go func() {
		for ticks := time.Tick(keepAliveInterval); ; {
			select {
			case <-done:
				return
			case <-ticks:
				_ = l.write([]byte("\n")) // The handler's own next write will fail too.
			}
		}
	}()
	return func() {
		close(done)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.ended = true
	}
}

// breakOff sends what has been written, and then aborts the response. It does not return.
func breakOff(w http.ResponseWriter) {
	_ = http.NewResponseController(w).Flush()
	httpx.Abort()
}
