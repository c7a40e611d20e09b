// Package detour lets a request that reached the wrong worker start again at the right one.
package detour

import (
	"context"
	"sync"

	"torpor/internal/sandbox"
)

// Detour lets the code that serves a request say that another worker must serve it instead. The
// request is then sent there from its start, so a detour is refused once the request has had an effect.
type Detour struct {
	// From is the worker that passed the request on, if one did.
	From string
	// Retried means that the request has already been started once on this worker.
	Retried bool
	// Patient is false once the request has waited as long as it should for a worker.
	Patient bool

	mu      sync.Mutex
	settled bool
	taken   bool
	worker  string
}

// ErrTaken unwinds a request that takes a detour. No client sees it.
var ErrTaken = sandbox.Errorf(sandbox.Unavailable, "another worker serves this request")

type detourKey struct{}

// With returns the context of a request that may take the detour.
func With(ctx context.Context, d *Detour) context.Context {
	return context.WithValue(ctx, detourKey{}, d)
}

// Of returns nil unless ctx is of a request to a cluster. A nil Detour refuses every detour.
func Of(ctx context.Context) *Detour {
	d, _ := ctx.Value(detourKey{}).(*Detour)
	return d
}

// To sends the request to a worker, and reports whether it will be. If so, return ErrTaken.
func (d *Detour) To(worker string) bool {
	if d == nil {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.settled && !d.taken {
		d.taken, d.worker = true, worker
	}
	return d.taken
}

// Wait is To for a request that should start again here in a moment.
func (d *Detour) Wait() bool { return d != nil && d.Patient && d.To("") }

// Open reports whether a detour could still be taken.
func (d *Detour) Open() bool {
	if d == nil {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.settled
}

// Sender returns From, or "" for a nil Detour.
func (d *Detour) Sender() string {
	if d == nil {
		return ""
	}
	return d.From
}

// Settle refuses any later detour.
func (d *Detour) Settle() {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.settled = true
}

// Taken returns where the request must go, which is empty after Wait.
func (d *Detour) Taken() (worker string, taken bool) {
	if d == nil {
		return "", false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.worker, d.taken
}
