package agentclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/sandbox"
)

const (
	// timeoutGrace is how long Run waits for a guest to enforce a timeout itself.
	timeoutGrace      = 10 * time.Second
	killTimeout       = 2 * time.Second
	bootScriptTimeout = 2 * time.Minute
)

// Command describes a process to start.
type Command struct {
	// Line is run by bash, or by sh in an image without bash. With Login the shell reads its profile.
	Line  string
	Login bool
	// Args, if set, is run in place of Line, with no shell.
	Args []string

	// User is a name or uid, with an optional :group. User and Dir default to the sandbox's.
	User, Dir string
	Env       map[string]string
	// Timeout kills the command and all that descends from it. Zero means never.
	Timeout time.Duration

	// ID is chosen at random if empty. The guest starts no second command with an id that it knows.
	ID  string
	Tag string
	// Stdin keeps standard input open for writing. Otherwise it is /dev/null.
	Stdin    bool
	Terminal *Size
	// AwaitOutput makes the command last until its children have closed their output too, as
	// E2B's do. Otherwise it ends with its first process, and leaves those children running.
	AwaitOutput bool
	// Unlisted hides the command from Process.List.
	Unlisted bool
	// Session runs the command as sshd would, and lets its first reader be as slow as it likes.
	// The caller must hold it with Tether.
	Session bool

	// Output receives both streams from Run. It may be nil.
	Output io.Writer
}

// Size is a terminal's.
type Size struct{ Cols, Rows uint32 }

// PTY returns the size in its wire form.
func (s Size) PTY() *processpb.PTY {
	return &processpb.PTY{Size: &processpb.PTY_Size{Cols: s.Cols, Rows: s.Rows}}
}

// NewCommandID returns an id for Command.ID.
func NewCommandID() string { return sandbox.NewID("c") }

func (c Command) request(readerID string) (*agentpb.StartRequest, error) {
	args := c.Args
	switch {
	case len(args) > 0:
	case c.Login:
		args = []string{"/bin/bash", "-l", "-c", c.Line}
	default:
		args = []string{"/bin/bash", "-c", c.Line}
	}
	if err := sandbox.ValidateArgs(args); err != nil {
		return nil, err
	}
	for name, value := range c.Env {
		if err := sandbox.ValidateVariable(name, value); err != nil {
			return nil, err
		}
	}
	for _, text := range []string{c.User, c.Dir, c.Tag, c.ID} {
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return nil, sandbox.Errorf(sandbox.Invalid, "%.40q must be UTF-8 text without NUL bytes", text)
		}
	}
	request := &agentpb.StartRequest{
		CommandId: c.ID, ReaderId: readerID, User: c.User, Tag: c.Tag,
		Config: &processpb.ProcessConfig{Cmd: args[0], Args: args[1:], Envs: c.Env},
		Stdin:  c.Stdin, AwaitOutput: c.AwaitOutput, Unlisted: c.Unlisted, Session: c.Session,
	}
	if c.ID == "" {
		request.CommandId = NewCommandID()
	}
	if c.Dir != "" {
		request.Config.Cwd = &c.Dir
	}
	if c.Terminal != nil {
		request.Pty = c.Terminal.PTY()
	}
	if c.Timeout > 0 {
		request.TimeoutMs = max(c.Timeout.Milliseconds(), 1)
	}
	return request, nil
}

// Start starts a command and returns a cursor at the beginning of its output. The command waits
// for that cursor when its log is full, so read to the end or call Detach.
func (c *Client) Start(ctx context.Context, command Command) (*Cursor, error) {
	if command.ID == "" {
		command.ID = NewCommandID()
	}
	// The reader's id is derived from the command's, so that a repeated Start leaves no second reader behind.
	readerID := "first-" + command.ID
	request, err := command.request(readerID)
	if err != nil {
		return nil, err
	}
	attachment, err := c.rpc.Start(ctx, request)
	if err != nil {
		return nil, err
	}
	return &Cursor{
		CommandID: command.ID, PID: attachment.GetPid(), Terminal: command.Terminal != nil, Session: attachment.GetSession(), readerID: readerID,
	}, nil
}

// Undelivered is the offset of the first byte that no reader has had.
const Undelivered = -1

// Attach returns a cursor on the output of a command that is running or has ended.
func (c *Client) Attach(ctx context.Context, command *processpb.ProcessSelector, offset int64) (*Cursor, error) {
	return c.attach(ctx, command, offset, sandbox.NewID("r"))
}

// Peek is like Attach, but the command never waits for this reader, nor drops a slower one for its sake.
func (c *Client) Peek(ctx context.Context, command *processpb.ProcessSelector, offset int64) (*Cursor, error) {
	return c.attach(ctx, command, offset, "")
}

func (c *Client) attach(ctx context.Context, command *processpb.ProcessSelector, offset int64, readerID string) (*Cursor, error) {
	attachment, err := c.rpc.Attach(ctx, &agentpb.AttachRequest{Process: command, ReaderId: readerID, Offset: offset})
	if err != nil {
		return nil, err
	}
	return &Cursor{
		CommandID: cleanText(attachment.GetCommandId()), PID: attachment.GetPid(), Terminal: attachment.GetTerminal(),
		Offset: max(attachment.GetOffset(), 0), readerID: readerID,
	}, nil
}

// ByID selects a command by its id.
func ByID(id string) *processpb.ProcessSelector {
	return &processpb.ProcessSelector{Selector: &processpb.ProcessSelector_CommandId{CommandId: id}}
}

// ByPID selects the newest command whose first process had this pid.
func ByPID(pid uint32) *processpb.ProcessSelector {
	return &processpb.ProcessSelector{Selector: &processpb.ProcessSelector_Pid{Pid: pid}}
}

// Signal sends a signal to a running command and all that descends from it. After SIGKILL it
// returns once they are gone.
func (c *Client) Signal(ctx context.Context, commandID string, signal syscall.Signal) error {
	// The guest checks that the signal is in range.
	_, err := c.Process.SendSignal(ctx, &processpb.SendSignalRequest{Process: ByID(commandID), Signal: processpb.Signal(signal)})
	return err
}

// Listens reports whether any process of a command listens on a TCP port.
func (c *Client) Listens(ctx context.Context, commandID string) (bool, error) {
	response, err := c.rpc.Listening(ctx, &agentpb.ListeningRequest{CommandId: commandID})
	return len(response.GetPorts()) > 0, err
}

// ErrTimedOut matches Run's error when the command reached its Timeout.
var ErrTimedOut = errors.New("timed out")

// Run runs a command to its end and returns its exit code as a shell would give it. At the
// command's Timeout, or when ctx ends, it kills the whole tree and returns an error.
func (c *Client) Run(ctx context.Context, command Command) (exitCode int, err error) {
	timedOut := fmt.Errorf("%w after %s", ErrTimedOut, command.Timeout)
	if command.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, command.Timeout+timeoutGrace, timedOut)
		defer cancel()
	}
	if command.ID == "" {
		command.ID = NewCommandID()
	}
	if command.Output == nil {
		command.Output = io.Discard
	}
	command.Unlisted = true
	exit, err := c.copyOutput(ctx, command)
	if err != nil {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), killTimeout)
		defer cancel()
		_ = c.Signal(cleanup, command.ID, syscall.SIGKILL) // it may never have started
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return -1, err
	}
	if exit.TimedOut {
		return exit.ShellCode(), timedOut
	}
	return exit.ShellCode(), nil
}

func (c *Client) copyOutput(ctx context.Context, command Command) (*Exit, error) {
	cursor, err := c.Start(ctx, command)
	if err != nil {
		return nil, err
	}
	for {
		event, err := c.Next(ctx, cursor)
		switch {
		case err != nil:
			return nil, err
		case event.Exit != nil:
			return event.Exit, nil
		case event.Missed > 0:
			event.Data = []byte(MissedNotice(event.Missed))
		}
		if _, err := command.Output.Write(event.Data); err != nil {
			return nil, fmt.Errorf("write output: %w", err)
		}
	}
}

// RunBootScripts runs the executables in /etc/torpor/boot.d, in order and as root. It stops at the
// first that fails.
func (c *Client) RunBootScripts(ctx context.Context, output io.Writer) error {
	ctx, cancel := context.WithTimeoutCause(ctx, bootScriptTimeout, fmt.Errorf("%w after %s", ErrTimedOut, bootScriptTimeout))
	defer cancel()
	scripts, err := c.rpc.ListScripts(ctx, &agentpb.ListScriptsRequest{Dir: wire.BootScripts})
	if err != nil {
		return fmt.Errorf("list boot scripts: %w", err)
	}
	for _, path := range scripts.GetPaths() {
		code, err := c.Run(ctx, Command{Args: []string{path}, User: "root", Dir: "/", Output: output})
		if err != nil {
			return fmt.Errorf("run %s: %w", cleanText(path), err)
		}
		if code != 0 {
			return fmt.Errorf("run %s: exit status %d", cleanText(path), code)
		}
	}
	return nil
}
