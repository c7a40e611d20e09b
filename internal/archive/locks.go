package archive

import (
	"context"
	"sync"
)

// locks is a set of mutexes by name, which costs nothing for a name that is not held.
type locks struct {
	mu   sync.Mutex
	held map[string]chan struct{}
}

func (l *locks) lock(ctx context.Context, name string) (unlock func(), err error) {
	for {
		unlock, released := l.try(name)
		if unlock != nil {
			return unlock, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// try returns unlock if it took the lock, and otherwise a channel that closes on its release.
func (l *locks) try(name string) (unlock func(), released <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other, taken := l.held[name]; taken {
		return nil, other
	}
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	own := make(chan struct{})
	l.held[name] = own
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, name)
		close(own)
	}, nil
}
