package relay

import (
	"context"
	"syscall"
	"time"

	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/lifecycle"
)

const hostKillNotice = "torpor: out of memory: a process was killed because the sandbox went over its limit\n"

// Command is one client's attachment to a command. Next, Offset and Close belong to one goroutine; the other
// methods may be called concurrently with them.
type Command struct {
	ID       string
	PID      uint32
	Terminal bool

	stream
	Control
	cursor       *agentclient.Cursor
	removeWaiter func()
	// hostKills is how many processes the host's OOM killer had killed in the guest killsOf, when this command
	// first saw that guest.
	killsOf   *lifecycle.Guest
	hostKills int
	exit      *agentclient.Exit
	// leaveGate gives up the command's place among those that are starting.
	leaveGate func()
}

// Start runs a command, at most once. Its timeout, if it has one, is cut to the deadline of ctx.
func (r *Relay) Start(ctx context.Context, ref string, command agentclient.Command) (*Command, error) {
	if command.ID == "" {
		command.ID = agentclient.NewCommandID()
	}
	sb, err := r.manager.Get(ctx, ref)
	if err != nil {
		return nil, err
	}
	var leaveGate func()
	// The place is taken once the sandbox is awake, so that no wake holds one.
	c, err := r.openCommand(ctx, sb.ID, func(ctx context.Context, client *agentclient.Client) (cursor *agentclient.Cursor, err error) {
		if leaveGate, err = r.starts.Enter(ctx, sb.Team); err != nil {
			return nil, err
		}
		if deadline, ok := ctx.Deadline(); ok && command.Timeout > 0 {
			command.Timeout = max(min(command.Timeout, time.Until(deadline)), time.Millisecond)
		}
		if cursor, err = client.Start(ctx, command); err != nil {
			leaveGate()
		}
		return cursor, err
	})
	if err == nil {
		c.leaveGate = leaveGate
	}
	return c, err
}

// Attach follows a command that is running or has ended, from an offset or agentclient.Undelivered.
func (r *Relay) Attach(ctx context.Context, ref string, command *processpb.ProcessSelector, offset int64) (*Command, error) {
	return r.openCommand(ctx, ref, func(ctx context.Context, client *agentclient.Client) (*agentclient.Cursor, error) {
		return client.Attach(ctx, command, offset)
	})
}

// Peek is Attach for a passive reader, which may miss output but never makes another reader miss any.
func (r *Relay) Peek(ctx context.Context, ref string, command *processpb.ProcessSelector, offset int64) (*Command, error) {
	return r.openCommand(ctx, ref, func(ctx context.Context, client *agentclient.Client) (*agentclient.Cursor, error) {
		return client.Peek(ctx, command, offset)
	})
}

func (r *Relay) openCommand(
	ctx context.Context, ref string, begin func(context.Context, *agentclient.Client) (*agentclient.Cursor, error),
) (*Command, error) {
	c := &Command{removeWaiter: func() {}, leaveGate: func() {}}
	var err error
	c.stream, err = r.open(ctx, ref, func(ctx context.Context, client *agentclient.Client) (err error) {
		c.cursor, err = begin(ctx, client)
		return err
	})
	if err != nil {
		return nil, err
	}
	c.ID, c.PID, c.Terminal = c.cursor.CommandID, c.cursor.PID, c.cursor.Terminal
	c.Control = Control{process: agentclient.ByID(c.ID), run: func(ctx context.Context, call Call) error {
		_, err := r.do(ctx, c.sandboxID, c.boots, call)
		return err
	}}
	c.countHostKills()
	if !c.Terminal {
		c.removeWaiter = r.manager.AddWaiter(c.sandboxID, c.busy)
	}
	return c, nil
}

// busy reports whether the command keeps its sandbox awake. A command that a client waits for does, however
// silent, unless it listens on a port. That is the only sign of a server, since E2B's protocol does not say that a
// command runs in the background.
func (c *Command) busy(ctx context.Context, client *agentclient.Client) bool {
	listens, _ := client.Listens(ctx, c.ID)
	return !listens
}

func (c *Command) countHostKills() {
	if c.killsOf != c.guest {
		c.killsOf, c.hostKills = c.guest, c.guest.OOMKills()
	}
}

// Next waits for the next event, through any sleep. The last has Exit set.
func (c *Command) Next(ctx context.Context) (event agentclient.Event, err error) {
	if c.exit != nil {
		return agentclient.Event{Exit: c.exit}, nil
	}
	err = c.follow(ctx, func(ctx context.Context, client *agentclient.Client) (err error) {
		c.countHostKills()
		event, err = client.Next(ctx, c.cursor)
		return err
	})
	switch {
	case err != nil:
	case event.Exit != nil:
		c.exit = event.Exit
		c.leaveGate()
		c.removeWaiter()
		c.removeWaiter = func() {}
		if c.killedByHost() {
			c.exit.OutOfMemory = true
			return c.notice(hostKillNotice), nil
		}
	case c.Terminal: // A terminal that prints is not idle.
		c.relay.manager.Touch(c.sandboxID)
	}
	return event, err
}

// killedByHost reports whether the command seems to have died by the host's OOM killer, which to the
// guest looks like a SIGKILL from nowhere.
func (c *Command) killedByHost() bool {
	explained := c.exit.OutOfMemory || c.exit.Killed || c.exit.TimedOut
	return !explained && c.exit.ShellCode() == 128+int(syscall.SIGKILL) && c.guest.OOMKills() > c.hostKills
}

func (c *Command) notice(text string) agentclient.Event {
	if c.Terminal {
		return agentclient.Event{Stream: agentclient.Terminal, Data: []byte("\r\n" + text + "\r")}
	}
	return agentclient.Event{Stream: agentclient.Stderr, Data: []byte(text)}
}

// Offset is where Attach would go on after the last event that Next returned.
func (c *Command) Offset() int64 { return c.cursor.Offset }

// Close detaches from the command, and leaves it running.
func (c *Command) Close() {
	c.leaveGate()
	c.removeWaiter()
	c.removeWaiter = func() {}
	if c.exit == nil {
		c.detach(func(ctx context.Context, client *agentclient.Client) error { return client.Detach(ctx, c.cursor) })
	}
}
