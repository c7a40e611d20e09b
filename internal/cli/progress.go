package cli

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/base/units"
)

const progressInterval = 100 * time.Millisecond

// progress counts the bytes read through it, and draws one line of a terminal if out is set.
type progress struct {
	out  io.Writer
	done atomic.Int64

	source io.Reader
	total  int64
	began  time.Time

	mu       sync.Mutex
	drawn    time.Time
	finished bool
	readErr  error
}

func (p *progress) start(source io.Reader, total int64) io.Reader {
	p.source, p.total, p.began = source, total, time.Now()
	return p
}

func (p *progress) Read(buffer []byte) (int, error) {
	n, err := p.source.Read(buffer)
	done := p.done.Add(int64(n))
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && !errors.Is(err, io.EOF) {
		p.readErr = err
	}
	if p.out != nil && !p.finished && time.Since(p.drawn) >= progressInterval {
		p.drawn = time.Now()
		share := ""
		if p.total > 0 {
			share = fmt.Sprintf(" of %s (%d%%)", units.FormatSize(p.total), min(100*done/p.total, 100))
		}
		_, _ = fmt.Fprintf(p.out, "\r\x1b[K%s%s, %s", units.FormatSize(done), share, p.speed())
	}
	return n, err
}

// failure returns the source's error, which the destination may have reported as its own.
func (p *progress) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.readErr
}

func (p *progress) finish(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.finished = true
	switch {
	case p.out == nil:
	case err != nil:
		_, _ = fmt.Fprint(p.out, "\r\x1b[K")
	default:
		_, _ = fmt.Fprintf(p.out, "\r\x1b[KCopied %s, %s\n", units.FormatSize(p.done.Load()), p.speed())
	}
}

func (p *progress) speed() string {
	seconds := max(time.Since(p.began), time.Millisecond).Seconds()
	return units.FormatSize(int64(float64(p.done.Load())/seconds)) + "/s"
}
