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

// spareLinks holds links that were made ahead. Beyond minSpares it has one for each sandbox that may
// come back from hibernation. A spare costs the server no open file and no goroutine.
type spareLinks struct {
	changed chan struct{}

	mu    sync.Mutex
	links []*Link
	// expected rises when a link is closed, and falls when one is taken.
	expected int
	takenAt  time.Time
}

// Expect has links made ahead for sandboxes that hibernated before this server started.
func (h *Host) Expect(sandboxes int) { h.spares.update(func() { h.spares.expected += sandboxes }) }

func (s *spareLinks) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// take returns nil if there is no spare.
func (s *spareLinks) take() (link *Link) {
	s.update(func() {
		s.expected, s.takenAt = max(0, s.expected-1), time.Now()
		if last := len(s.links) - 1; last >= 0 {
			link, s.links = s.links[last], s.links[:last]
		}
	})
	return link
}

func (s *spareLinks) drain() (spares []*Link) {
	s.update(func() { spares, s.links = s.links, nil })
	return spares
}

// shortage reports whether another spare is wanted, and how long it should wait.
func (s *spareLinks) shortage() (wanted bool, wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.links) >= minSpares {
		wait = time.Until(s.takenAt.Add(lull))
	}
	return len(s.links) < min(minSpares+s.expected, maxSpares), wait
}

func (h *Host) makeSpares(ctx context.Context) {
	for ctx.Err() == nil {
		switch wanted, delay := h.spares.shortage(); {
		case !wanted:
			select {
			case <-h.spares.changed:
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
			h.spares.update(func() { h.spares.links = append(h.spares.links, link) })
		}
	}
}
