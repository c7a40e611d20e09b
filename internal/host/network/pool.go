package network

import (
	"context"
	"sync"
	"time"

	"torpor/internal/base/wait"
)

const (
	minSpares = 4
	maxSpares = 128
	// lull is how long after the last Acquire the spares beyond minSpares are made, so that
	// making them takes no processor from a burst of wakes.
	lull = 250 * time.Millisecond
)

// pool holds links that were made ahead. Beyond minSpares it has one for each sandbox that may
// come back from hibernation. A spare costs the server no open file and no goroutine.
type pool struct {
	changed chan struct{}

	mu     sync.Mutex
	spares []*Link
	// expected rises when a link is closed, and falls when one is taken.
	expected int
	takenAt  time.Time
}

// Expect has links made ahead for sandboxes that hibernated before this server started.
func (h *Host) Expect(sandboxes int) { h.pool.update(func() { h.pool.expected += sandboxes }) }

func (p *pool) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// take returns nil if there is no spare.
func (p *pool) take() (link *Link) {
	p.update(func() {
		p.expected, p.takenAt = max(0, p.expected-1), time.Now()
		if last := len(p.spares) - 1; last >= 0 {
			link, p.spares = p.spares[last], p.spares[:last]
		}
	})
	return link
}

func (p *pool) drain() (spares []*Link) {
	p.update(func() { spares, p.spares = p.spares, nil })
	return spares
}

// shortage reports whether another spare is wanted, and how long it should wait.
func (p *pool) shortage() (wanted bool, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.spares) >= minSpares {
		wait = time.Until(p.takenAt.Add(lull))
	}
	return len(p.spares) < min(minSpares+p.expected, maxSpares), wait
}

func (h *Host) fillPool(ctx context.Context) {
	for ctx.Err() == nil {
		switch wanted, delay := h.pool.shortage(); {
		case !wanted:
			select {
			case <-h.pool.changed:
			case <-ctx.Done():
			}
		case delay > 0:
			wait.For(ctx, delay)
		default:
			link, err := h.build()
			if err != nil {
				h.log.Warn("cannot make a network link ahead", "error", err)
				wait.For(ctx, time.Minute)
				continue
			}
			link.shelve()
			h.pool.update(func() { h.pool.spares = append(h.pool.spares, link) })
		}
	}
}
