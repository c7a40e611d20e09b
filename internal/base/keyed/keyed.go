// Package keyed has a lock for each key, which takes no memory while nobody wants it.
package keyed

import (
	"context"
	"slices"
	"sync"
)

// Locks gives each key to one caller at a time, in the order that they came. The zero value is ready.
type Locks[K comparable] struct {
	mu sync.Mutex
	// The first ticket of a queue has the lock, and its channel is closed. No queue is empty.
	queues map[K][]chan struct{}
}

// Lock waits for a key until ctx ends. unlock may be called more than once.
func (l *Locks[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	return l.LockIf(ctx, key, func(int) error { return nil })
}

// LockIf is Lock, unless admit returns an error. admit is told how many callers hold the key or wait for it.
func (l *Locks[K]) LockIf(ctx context.Context, key K, admit func(ahead int) error) (unlock func(), err error) {
	ticket, err := l.join(key, admit)
	if err != nil {
		return nil, err
	}
	unlock = sync.OnceFunc(func() { l.leave(key, ticket) })
	select {
	case <-ticket:
		return unlock, nil
	case <-ctx.Done():
		unlock()
		return nil, ctx.Err()
	}
}

// Count returns how many callers hold a key or wait for it.
func (l *Locks[K]) Count(key K) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.queues[key])
}

func (l *Locks[K]) join(key K, admit func(ahead int) error) (chan struct{}, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ticket, ahead := make(chan struct{}), len(l.queues[key])
	if err := admit(ahead); err != nil {
		return nil, err
	}
	if ahead == 0 {
		close(ticket)
	}
	if l.queues == nil {
		l.queues = map[K][]chan struct{}{}
	}
	l.queues[key] = append(l.queues[key], ticket)
	return ticket, nil
}

func (l *Locks[K]) leave(key K, ticket chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	index := slices.Index(l.queues[key], ticket)
	queue := slices.Delete(l.queues[key], index, index+1)
	if len(queue) == 0 {
		delete(l.queues, key)
		return
	}
	l.queues[key] = queue
	if index == 0 {
		close(queue[0])
	}
}
