// Package relay makes calls and streams to a guest go on across pause and hibernation.
//
// A call pins the sandbox, so it wakes it and keeps it busy. A stream has no pin once it has begun: it reads the
// guest's log by offset, waits while the sandbox sleeps, and picks up at that offset in whichever guest the
// sandbox wakes as.
package relay

import (
	"context"
	"errors"
	"time"

	"torpor/internal/base/fair"
	"torpor/internal/base/wait"
	"torpor/internal/guest/agentclient"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
)

const (
	// A guest that is up but fails to answer is tried again after delays that double from firstDelay.
	// The call fails once it has waited lastDelay, which is after four tries.
	firstDelay = 100 * time.Millisecond
	lastDelay  = 8 * firstDelay
	// detachTimeout bounds the call that tells a guest that a reader has gone. The guest may be paused.
	detachTimeout = 2 * time.Second
)

// ErrLost matches the error of a call or stream whose processes are gone: the sandbox was deleted,
// has expired, or has lost its memory. The error's kind is NotFound, Gone or Conflict, in that order.
var ErrLost = errors.New("processes lost")

type lostError struct{ error }

func (e lostError) Unwrap() []error { return []error{e.error, ErrLost} }

func lostMemory(id string) error {
	return lostError{sandbox.Errorf(sandbox.Conflict,
		"sandbox %s lost its processes to a reboot, rollback, files-only sleep or crash: `torpor events %[1]s` says which", id)}
}

// lostIfGone marks the errors that mean there is no sandbox to go on with.
func lostIfGone(err error) error {
	if kind := sandbox.KindOf(err); kind == sandbox.NotFound || kind == sandbox.Gone {
		return lostError{err}
	}
	return err
}

// Relay reaches the guests of one Manager. A ref is an id or a name, scoped by the actor of ctx.
type Relay struct {
	manager    *lifecycle.Manager
	departures departures
	starts     *fair.Gate
}

// New returns a Relay, which calls onQueue while commands wait for their turn to start.
func New(manager *lifecycle.Manager, onQueue func()) *Relay {
	return &Relay{manager: manager, departures: departures{waiting: map[string]int{}}, starts: newStartGate(onQueue)}
}

// Call is work with a guest agent. It must use the context that it is given.
type Call func(context.Context, *agentclient.Client) error

// Do wakes a sandbox and keeps it busy during call. If the guest is cut off meanwhile, call is made
// again, and the RPCs in it that had already run return their first answers.
func (r *Relay) Do(ctx context.Context, ref string, call Call) error {
	_, err := r.do(ctx, ref, anyBoot, call)
	return err
}

// anyBoot lets a call go to whichever boot the sandbox is in. Boots count from 1.
const anyBoot = 0

// do is Do within one boot, since the same ids mean other processes after the next. It returns the guest that
// answered.
func (r *Relay) do(ctx context.Context, ref string, boots int, call Call) (*lifecycle.Guest, error) {
	key := sandbox.NewToken()
	backoff := wait.Backoff{Min: firstDelay, Max: lastDelay}
	for delay := backoff.Next(); ; {
		pin, err := r.manager.Acquire(ctx, ref)
		switch {
		case err != nil && boots != anyBoot:
			return nil, lostIfGone(err)
		case err != nil:
			return nil, err
		case boots != anyBoot && pin.Boots != boots:
			pin.Release()
			return nil, lostMemory(ref)
		}
		boots = pin.Boots
		err = func() error {
			defer pin.Release()
			return call(agentclient.WithRetryKey(ctx, key), pin.Agent)
		}()
		if !errors.Is(err, agentclient.ErrUnreachable) {
			return pin.Guest, err
		}
		if !endsSoon(ctx, pin.Guest, delay) {
			if delay == lastDelay {
				return nil, err
			}
			delay = backoff.Next()
		}
	}
}

// Once is Do for work that cannot be repeated, such as an upload from a stream.
func (r *Relay) Once(ctx context.Context, ref string, call Call) error {
	pin, err := r.manager.Acquire(ctx, ref)
	if err != nil {
		return err
	}
	defer pin.Release()
	err = call(ctx, pin.Agent)
	if !errors.Is(err, agentclient.ErrUnreachable) || !endsSoon(ctx, pin.Guest, firstDelay) {
		return err
	}
	if _, err := r.find(ctx, ref); err != nil {
		return err
	}
	return sandbox.Errorf(sandbox.Conflict, "sandbox %s was stopped in the middle of the request: send it again", ref)
}

// find returns a sandbox that can still wake.
func (r *Relay) find(ctx context.Context, ref string) (sandbox.Sandbox, error) {
	sb, err := r.manager.Get(ctx, ref)
	if err == nil && sb.State == sandbox.Expired {
		err = sb.Refusal()
	}
	return sb, lostIfGone(err)
}

// endsSoon reports whether a guest that has just failed to answer ends within delay.
func endsSoon(ctx context.Context, guest *lifecycle.Guest, delay time.Duration) bool {
	select {
	case <-guest.Done():
		return true
	case <-ctx.Done():
	case <-time.After(delay):
	}
	return false
}
