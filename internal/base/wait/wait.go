// Package wait sleeps under a context.
package wait

import (
	"context"
	"time"
)

// For returns after length, or as soon as ctx ends, and reports whether ctx is still alive.
func For(ctx context.Context, length time.Duration) (alive bool) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Backoff gives the delays between attempts that keep failing. Each is twice the last, within its bounds.
type Backoff struct {
	Min, Max time.Duration
	last     time.Duration
}

// Next returns the delay after one more failure.
func (b *Backoff) Next() time.Duration {
	b.last = min(b.Max, max(b.Min, 2*b.last))
	return b.last
}

// Wait sleeps for the next delay, and reports whether ctx is still alive.
func (b *Backoff) Wait(ctx context.Context) (alive bool) { return For(ctx, b.Next()) }

// Failing reports whether Next has been called since the last Reset.
func (b *Backoff) Failing() bool { return b.last > 0 }

// Reset goes back to the shortest delay. Call it after a success.
func (b *Backoff) Reset() { b.last = 0 }

// Every calls work at each interval, until ctx ends.
func Every(ctx context.Context, interval time.Duration, work func(context.Context)) {
	for For(ctx, interval) {
		work(ctx)
	}
}

// Closed reports, without waiting, whether a channel that carries no values has been closed.
func Closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
