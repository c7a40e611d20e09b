package relay

import (
	"context"
	"sync"
	"syscall"
	"time"

	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/sandbox"
)

const (
	// departureTimeout is how long a signal waits for its sandbox to wake. The wait needs an end, since it keeps the
	// sandbox's state in memory.
	departureTimeout = 24 * time.Hour
	// maxDepartures is how many signals may wait for one sandbox.
	maxDepartures = 1024
)

// Departure is the signal that a command gets because its client has left.
type Departure struct {
	Command *processpb.ProcessSelector
	// Boots is the boot in which the client followed the command. Zero means the present one. A
	// rollback brings back commands under their old ids, and those are not this client's to end.
	Boots  int
	Signal syscall.Signal
}

// Depart sends a signal in the background. It never wakes the sandbox: one that sleeps gets the
// signal when something else has woken it.
func (r *Relay) Depart(ctx context.Context, ref string, departure Departure) error {
	sb, err := r.manager.Get(ctx, ref)
	if err != nil {
		return err
	}
	if departure.Boots == anyBoot {
		departure.Boots = sb.Boots
	}
	return r.depart(sb.ID, departure)
}

// Depart is Relay.Depart for this command.
func (c *Command) Depart(signal syscall.Signal) {
	// The client has gone, so there is nobody to tell of a failure.
	_ = c.relay.depart(c.sandboxID, Departure{Command: agentclient.ByID(c.ID), Boots: c.Boots(), Signal: signal})
}

func (r *Relay) depart(sandboxID string, departure Departure) error {
	request := &processpb.SendSignalRequest{Process: departure.Command, Signal: processpb.Signal(departure.Signal)}
	return r.whenAwake(sandboxID, departure.Boots, func(ctx context.Context, client *agentclient.Client) error {
		_, err := client.Process.SendSignal(ctx, request)
		return err
	})
}

// whenAwake makes a call in the background, once something else has woken the sandbox.
func (r *Relay) whenAwake(sandboxID string, boots int, call Call) error {
	if !r.departures.add(sandboxID) {
		return sandbox.Errorf(sandbox.Exhausted, "%d hang-ups are waiting for sandbox %s: wake it first", maxDepartures, sandboxID)
	}
	go func() {
		defer r.departures.remove(sandboxID)
		ctx, cancel := context.WithTimeout(sandbox.AsSystem(context.Background()), departureTimeout)
		defer cancel()
		s := stream{relay: r, sandboxID: sandboxID, boots: boots}
		if s.awaitNextGuest(ctx) != nil {
			return
		}
		key := sandbox.NewToken()
		// A failure means that what the call was about has ended.
		_ = s.follow(ctx, func(ctx context.Context, client *agentclient.Client) error {
			return call(agentclient.WithRetryKey(ctx, key), client)
		})
	}()
	return nil
}

// departures counts the signals that wait for each sandbox.
type departures struct {
	mu      sync.Mutex
	waiting map[string]int
}

func (d *departures) add(sandboxID string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.waiting[sandboxID] == maxDepartures {
		return false
	}
	d.waiting[sandboxID]++
	return true
}

func (d *departures) remove(sandboxID string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting[sandboxID]--
	if d.waiting[sandboxID] == 0 {
		delete(d.waiting, sandboxID)
	}
}
