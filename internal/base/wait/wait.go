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
