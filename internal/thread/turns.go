package thread

import (
	"context"
	"slices"
	"sync"

	"torpor/internal/sandbox"
)

const maxWaiting = 100

type key struct{ sandboxID, name string }

// turns gives each thread to one caller at a time, in the order that they came.
type turns struct {
	mu sync.Mutex
	// The first of a queue has the turn, and its channel is closed. No queue is empty.
	queues map[key][]chan struct{}
}

// take waits for the thread. With wait false, it refuses instead.
func (t *turns) take(ctx context.Context, k key, wait bool) (release func(), err error) {
	ticket := make(chan struct{})
	if err := t.join(k, ticket, wait); err != nil {
		return nil, err
	}
	select {
	case <-ticket:
		return func() { t.leave(k, ticket) }, nil
	case <-ctx.Done():
		t.leave(k, ticket)
		return nil, ctx.Err()
	}
}

func (t *turns) join(k key, ticket chan struct{}, wait bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch ahead := len(t.queues[k]); {
	case ahead == 0:
		close(ticket)
	case !wait:
		return sandbox.Errorf(sandbox.Conflict, "a command is running in thread %s: wait for it, or end it with `torpor ps` and `torpor kill`", k.name)
	case ahead > maxWaiting:
		return sandbox.Errorf(sandbox.Exhausted, "%d commands already wait in thread %s: try later, or use another thread", maxWaiting, k.name)
	}
	if t.queues == nil {
		t.queues = map[key][]chan struct{}{}
	}
	t.queues[k] = append(t.queues[k], ticket)
	return nil
}

func (t *turns) leave(k key, ticket chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	index := slices.Index(t.queues[k], ticket)
	queue := slices.Delete(t.queues[k], index, index+1)
	if len(queue) == 0 {
		delete(t.queues, k)
		return
	}
	if t.queues[k] = queue; index == 0 {
		close(queue[0])
	}
}

// count returns how many callers hold the thread or wait for it.
func (t *turns) count(k key) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.queues[k])
}
