package relay

import (
	"context"
	"syscall"

	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
)

// Session is a command that belongs to one SSH client, and is hung up when that leaves.
type Session struct {
	*Command
	passive  bool
	untether func()
}

// StartSession is Start for a session. A passive one keeps its sandbox awake only while it prints or gets input.
func (r *Relay) StartSession(ctx context.Context, ref string, command agentclient.Command, passive bool) (*Session, error) {
	command.Session = true
	c, err := r.Start(ctx, ref, command)
	if err != nil {
		return nil, err
	}
	if passive {
		c.removeWaiter()
		c.removeWaiter = func() {}
	}
	return &Session{Command: c, passive: passive, untether: c.tether(c.ID)}, nil
}

// Next waits for the next event, through any sleep. The last has Exit set.
func (s *Session) Next(ctx context.Context) (agentclient.Event, error) {
	event, err := s.Command.Next(ctx)
	if err == nil && s.passive {
		s.relay.manager.Touch(s.sandboxID)
	}
	return event, err
}

// OldAgent reports whether the guest's agent knows of no sessions, and so ran an ordinary command.
func (s *Session) OldAgent() bool { return !s.cursor.Session }

// Close hangs up the command, unless it has ended. It wakes nothing.
func (s *Session) Close() {
	s.untether()
	s.Command.Close()
	switch {
	case s.exit != nil:
	case s.OldAgent():
		s.Depart(syscall.SIGHUP)
	default:
		s.hangUp(s.ID)
	}
}

// tether holds a session or a connection in whichever guest the sandbox wakes as, until stop is called.
func (s *stream) tether(id string) (stop func()) {
	ctx, stop := context.WithCancel(sandbox.AsSystem(context.Background()))
	own := *s
	go func() {
		// The reader of the stream meets the same failures, and reports them.
		_ = own.follow(ctx, func(ctx context.Context, client *agentclient.Client) error { return client.Tether(ctx, id) })
	}()
	return stop
}

// hangUp tells the guest that the client of a session or a connection has left, once the sandbox is awake.
func (s *stream) hangUp(id string) {
	// If too many calls wait already, the tether lapses by itself.
	_ = s.relay.whenAwake(s.sandboxID, s.boots, func(ctx context.Context, client *agentclient.Client) error { return client.HangUp(ctx, id) })
}
