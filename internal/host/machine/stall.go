package machine

import (
	"context"
	"errors"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
)

const (
	// stallTimeout is how long a start may make no progress. hurriedLimit replaces it while a delete
	// or the server's stop waits for that start.
	stallTimeout = 15 * time.Second
	hurriedLimit = 3 * time.Second

	stallPoll = 500 * time.Millisecond
	// A kernel that only waits still wakes for its timers, and uses far less than this between two polls.
	progressCPU   = stallPoll / 20
	progressBytes = 512
)

// ErrStalled marks a start that was given up for making no progress.
var ErrStalled = errors.New("no progress")

// watched runs one step of a start, and ends it with ErrStalled once the guest's processes have
// neither computed nor read for limit.
func (m *Machine) watched(ctx context.Context, limit time.Duration, hurried func() bool, step func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(m.awaitStall(ctx, limit, hurried)) }()
	err := step(ctx)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, ErrStalled) {
		return cause
	}
	return err
}

// awaitStall returns nil if ctx ends first. Time in which the host keeps the guest waiting does not
// count, so a crowded host or a slow disk fails no start.
func (m *Machine) awaitStall(ctx context.Context, limit time.Duration, hurried func() bool) error {
	var (
		lastCPU, stalled time.Duration
		lastRead         int64
	)
	for wait.For(ctx, stallPoll) {
		cpu, _ := m.group.CPU()
		read := m.group.BytesRead()
		if cpu-lastCPU >= progressCPU || read-lastRead >= progressBytes {
			stalled = 0
		} else if !m.group.HeldUp() {
			stalled += stallPoll
		}
		lastCPU, lastRead = cpu, read
		if stalled >= limit || (stalled >= hurriedLimit && hurried()) {
			return errors.Join(sandbox.Errorf(sandbox.Internal, "the sandbox's kernel made no progress for %s", stalled), ErrStalled)
		}
	}
	return nil
}
