// Package fair lets a limited number of callers work at once, and shares the places evenly among groups.
package fair

import (
	"context"
	"slices"
	"sync"
	"time"

	"torpor/internal/base/wait"
)

// Gate has a fixed number of places. When all are taken, the groups that wait take turns, and the
// callers of one group go in the order that they came.
type Gate struct {
	// OnQueue, if set before the first Enter, is called as a caller begins to wait, and as it stops.
	OnQueue func()

	width   int
	maxStay time.Duration

	mu    sync.Mutex
	taken int
	// turns holds the groups that wait, the next one first. None has an empty queue.
	turns  []string
	queues map[string][]chan struct{}
}

// NewGate returns a gate whose callers lose their place after maxStay, so that slow or stuck work
// holds up nobody for longer.
func NewGate(width int, maxStay time.Duration) *Gate {
	return &Gate{width: width, maxStay: maxStay, queues: map[string][]chan struct{}{}}
}

// Enter waits for a place until ctx ends. leave may be called more than once, or never.
func (g *Gate) Enter(ctx context.Context, group string) (leave func(), err error) {
	ticket := g.join(group)
	if g.OnQueue != nil && !wait.Closed(ticket) {
		g.OnQueue()
		defer g.OnQueue()
	}
	select {
	case <-ticket:
	case <-ctx.Done():
		if !g.withdraw(group, ticket) {
			g.free()
		}
		return nil, context.Cause(ctx)
	}
	free := sync.OnceFunc(g.free)
	expiry := time.AfterFunc(g.maxStay, free)
	return func() {
		expiry.Stop()
		free()
	}, nil
}

// Busy reports whether any place is taken.
func (g *Gate) Busy() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.taken > 0
}

// join returns a ticket, which is closed when it has a place.
func (g *Gate) join(group string) chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	ticket := make(chan struct{})
	if g.taken < g.width {
		g.taken++
		close(ticket)
		return ticket
	}
	if len(g.queues[group]) == 0 {
		g.turns = append(g.turns, group)
	}
	g.queues[group] = append(g.queues[group], ticket)
	return ticket
}

// withdraw returns false if the ticket has been given a place meanwhile.
func (g *Gate) withdraw(group string, ticket chan struct{}) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	at := slices.Index(g.queues[group], ticket)
	if at < 0 {
		return false
	}
	g.queues[group] = slices.Delete(g.queues[group], at, at+1)
	if len(g.queues[group]) == 0 {
		delete(g.queues, group)
		g.turns = slices.DeleteFunc(g.turns, func(other string) bool { return other == group })
	}
	return true
}

// free passes a place on to the group whose turn it is.
func (g *Gate) free() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.turns) == 0 {
		g.taken--
		return
	}
	group := g.turns[0]
	queue := g.queues[group]
	close(queue[0])
	g.turns = g.turns[1:]
	if len(queue) == 1 {
		delete(g.queues, group)
		return
	}
	g.queues[group], g.turns = queue[1:], append(g.turns, group)
}
