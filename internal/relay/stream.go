package relay

import (
	"context"
	"errors"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/guest/agentclient"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
)

// stream follows one boot of a sandbox, through all the guests that the sandbox wakes as.
type stream struct {
	relay     *Relay
	sandboxID string
	boots     int
	guest     *lifecycle.Guest
}

// open wakes a sandbox for the call that begins a stream.
func (r *Relay) open(ctx context.Context, ref string, call Call) (stream, error) {
	sb, err := r.manager.Get(ctx, ref)
	if err != nil {
		return stream{}, err
	}
	guest, err := r.do(ctx, sb.ID, anyBoot, call)
	if err != nil {
		return stream{}, err
	}
	return stream{relay: r, sandboxID: sb.ID, boots: guest.Boots, guest: guest}, nil
}

// Boots names the boot of the sandbox that the stream belongs to.
func (s *stream) Boots() int { return s.boots }

// follow makes a call that is safe to repeat, for as long as it takes. It never wakes the sandbox.
func (s *stream) follow(ctx context.Context, call Call) error {
	backoff := wait.Backoff{Min: firstDelay, Max: lastDelay}
	for delay := backoff.Next(); ; {
		err := call(ctx, s.guest.Agent)
		if !errors.Is(err, agentclient.ErrUnreachable) {
			return err
		}
		if endsSoon(ctx, s.guest, delay) {
			if err := s.awaitNextGuest(ctx); err != nil {
				return err
			}
			backoff.Reset()
			delay = backoff.Next()
			continue
		}
		sb, findErr := s.relay.find(ctx, s.sandboxID)
		if findErr != nil {
			return findErr
		}
		// A failure does not count while the guest is frozen, by a pause or because its worker has lost its lease.
		if sb.State == sandbox.Running && s.relay.manager.CheckLease() == nil {
			if delay == lastDelay {
				return err
			}
			delay = backoff.Next()
		}
	}
}

func (s *stream) awaitNextGuest(ctx context.Context) error {
	guest, err := s.relay.manager.Observe(ctx, s.sandboxID, s.boots)
	if err != nil {
		return lostIfGone(err)
	}
	if guest.Boots != s.boots {
		return lostMemory(s.sandboxID)
	}
	s.guest = guest
	return nil
}

// detach tells the present guest, if there is one, that the stream is over. It waits only a moment for the call,
// and the guest copes if the call never arrives.
func (s *stream) detach(call Call) {
	ctx, cancel := context.WithTimeout(context.Background(), detachTimeout)
	done := make(chan struct{})
	go func() {
		defer cancel()
		defer close(done)
		_ = call(ctx, s.guest.Agent)
	}()
	select {
	case <-done:
	case <-time.After(firstDelay):
	}
}
