package relay

import (
	"context"
	"errors"

	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
)

// Terminal is a command with a terminal, for a client that comes and goes. Only its Control wakes the sandbox.
type Terminal struct {
	Control

	relay     *Relay
	sandboxID string
	boots     int
}

// Terminal returns a command of one boot of a sandbox. The caller must have checked that its actor sees the sandbox.
func (r *Relay) Terminal(sandboxID string, boots int, process *processpb.ProcessSelector) Terminal {
	return Terminal{relay: r, sandboxID: sandboxID, boots: boots, Control: Control{process: process, run: func(ctx context.Context, call Call) error {
		_, err := r.do(ctx, sandboxID, boots, call)
		return lostIfGone(err)
	}}}
}

// WriteOnce is Write for data that the client may send again. The guest remembers the id, so the data is written once,
// whichever server it comes through.
func (t Terminal) WriteOnce(ctx context.Context, id string, data []byte) error {
	once := Control{process: t.process, run: func(ctx context.Context, call Call) error {
		return t.run(ctx, func(ctx context.Context, client *agentclient.Client) error {
			return call(agentclient.WithRetryKey(ctx, "input-"+id), client)
		})
	}}
	return once.Write(ctx, data)
}

// Follow waits until something has woken the sandbox, and attaches at an offset. It also returns the offset of the first
// byte that no reader has had.
func (t Terminal) Follow(ctx context.Context, offset int64) (c *Command, undelivered int64, err error) {
	c = &Command{
		stream:  stream{relay: t.relay, sandboxID: t.sandboxID, boots: t.boots},
		Control: t.Control, Terminal: true, removeWaiter: func() {}, leaveGate: func() {},
	}
	if err := c.awaitNextGuest(ctx); err != nil {
		return nil, 0, err
	}
	err = c.follow(ctx, func(ctx context.Context, client *agentclient.Client) error {
		fresh, err := client.Peek(ctx, t.process, agentclient.Undelivered)
		if err != nil {
			return lostIfGone(err)
		}
		if !fresh.Terminal {
			return lostError{sandbox.Errorf(sandbox.Invalid, "command %d has no terminal: follow its output instead", fresh.PID)}
		}
		undelivered = fresh.Offset
		c.cursor, err = client.Attach(ctx, t.process, offset)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	c.ID, c.PID = c.cursor.CommandID, c.cursor.PID
	return c, undelivered, nil
}

// IsLost reports whether an error means that a command is gone for good.
func IsLost(err error) bool {
	return errors.Is(err, ErrLost) || errors.Is(err, lifecycle.ErrNoProcesses)
}
