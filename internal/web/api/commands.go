package api

import (
	"cmp"
	"context"
	"maps"
	"math"
	"net/http"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"torpor/internal/base/tail"
	"torpor/internal/base/units"
	"torpor/internal/guest/agentclient"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
)

const (
	// maxArgBytes is a little under what Linux allows for one argument.
	maxArgBytes  = 120 * units.KiB
	maxExecBytes = units.MiB
)

// running is a command that a request follows.
type running struct {
	*relay.Command

	// recorded, if set, is closed once the command is in its thread's history.
	recorded <-chan struct{}
}

// next returns the command's next event. It delays the exit until that is recorded, so that the caller finds the
// command in its thread's history.
func (c running) next(ctx context.Context) (agentclient.Event, error) {
	event, err := c.Next(ctx)
	if event.Exit != nil && c.recorded != nil {
		select {
		case <-c.recorded:
		case <-ctx.Done():
		}
	}
	return event, err
}

// Exec runs a command to its end.
func (s *Server) Exec(w http.ResponseWriter, r *http.Request, ref string) error {
	var body apiv1.CommandRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if body.Background || body.Stdin || body.Terminal != nil {
		return sandbox.Errorf(sandbox.Invalid, "this route takes no background, stdin or terminal: post to commands instead")
	}
	command, err := s.start(r.Context(), ref, body)
	if err != nil {
		return err
	}
	defer command.Close()
	result, err := collect(r.Context(), command)
	if err != nil && body.HangUp {
		command.Depart(syscall.SIGHUP)
	}
	return respond(w, http.StatusOK, result, err)
}

func collect(ctx context.Context, command running) (apiv1.ExecResult, error) {
	stdout, stderr := tail.New(int(maxExecBytes)), tail.New(int(maxExecBytes))
	missed := false
	for {
		event, err := command.next(ctx)
		switch {
		case err != nil:
			return apiv1.ExecResult{}, err
		case event.Exit != nil:
			return apiv1.ExecResult{
				Exit: *exitView(*event.Exit), Stdout: stdout.String(), Stderr: stderr.String(),
				Truncated: missed || stdout.Cut() || stderr.Cut(),
			}, nil
		case event.Missed > 0:
			missed = true
		case event.Stream == agentclient.Stderr:
			stderr.Add(event.Data)
		default:
			stdout.Add(event.Data)
		}
	}
}

// StartCommand starts a command and streams its output.
func (s *Server) StartCommand(w http.ResponseWriter, r *http.Request, ref string) error {
	var body apiv1.CommandRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	command, err := s.start(r.Context(), ref, body)
	if err != nil {
		return err
	}
	defer command.Close()
	if body.Background {
		_ = (&lineStream{w: w}).send(startEvent(command))
	} else if exited := s.stream(w, r, command); !exited && body.HangUp {
		command.Depart(syscall.SIGHUP)
	}
	return nil
}

// AttachCommand streams a command's output from an offset.
func (s *Server) AttachCommand(w http.ResponseWriter, r *http.Request, ref, commandRef string, params apiv1.AttachCommandParams) error {
	if err := auth.RequireMember(r.Context()); err != nil {
		return err
	}
	if params.Offset < 0 {
		return errNegativeOffset
	}
	command, err := s.Relay.Attach(r.Context(), ref, selectorOf(commandRef), params.Offset)
	if err != nil {
		return err
	}
	defer command.Close()
	s.stream(w, r, running{Command: command})
	return nil
}

func (s *Server) start(ctx context.Context, ref string, body apiv1.CommandRequest) (running, error) {
	command, err := commandOf(body)
	if err != nil {
		return running{}, err
	}
	var started running
	if body.Thread != "" {
		started.Command, started.recorded, err = s.Threads.Start(ctx, ref, body.Thread, command)
	} else {
		started.Command, err = s.Relay.Start(ctx, ref, command)
	}
	return started, err
}

// stream sends a command's events, and reports whether it saw the command end.
func (s *Server) stream(w http.ResponseWriter, r *http.Request, command running) (exited bool) {
	lines := lineStream{w: w}
	defer lines.keepAlive()()
	for view := startEvent(command); ; {
		if lines.send(view) != nil || view.Exit != nil || view.Error != nil {
			return view.Exit != nil
		}
		event, err := command.next(r.Context())
		view = apiv1.CommandEvent{Type: apiv1.CommandEventTypeStdout, Offset: command.Offset(), Data: event.Data, Missed: event.Missed}
		switch {
		case err != nil:
			view.Type, view.Error = apiv1.CommandEventTypeError, new(s.explain(r, err))
		case event.Exit != nil:
			view.Type, view.Exit = apiv1.CommandEventTypeExit, exitView(*event.Exit)
		case event.Missed > 0:
			view.Type = apiv1.CommandEventTypeGap
		case event.Stream == agentclient.Stderr:
			view.Type = apiv1.CommandEventTypeStderr
		}
	}
}

func commandOf(body apiv1.CommandRequest) (agentclient.Command, error) {
	timeout, err := parseDuration("timeout", body.Timeout)
	if err = cmp.Or(err, sandbox.ValidateEnv(body.Env)); err != nil {
		return agentclient.Command{}, err
	}
	command := agentclient.Command{
		Line: body.Line, Args: body.Args, User: body.User, Dir: body.Cwd, Env: body.Env, Timeout: timeout, Stdin: body.Stdin,
	}
	switch {
	case body.Line != "" && len(body.Args) > 0:
		return command, sandbox.Errorf(sandbox.Invalid, "give line or args, not both")
	case body.Line == "" && len(body.Args) == 0 && body.Terminal == nil:
		return command, sandbox.Errorf(sandbox.Invalid, "the command is empty: give a shell line, or a program and its arguments")
	case int64(len(body.Line)) > maxArgBytes:
		return command, sandbox.Errorf(sandbox.TooLarge, "a shell line is at most %s: put a longer one in a file", units.FormatSize(maxArgBytes))
	case slices.ContainsFunc(body.Args, func(arg string) bool { return int64(len(arg)) > maxArgBytes }):
		return command, sandbox.Errorf(sandbox.TooLarge, "an argument is at most %s: put a longer one in a file", units.FormatSize(maxArgBytes))
	case body.Terminal == nil:
		return command, nil
	case body.Line == "" && len(body.Args) == 0:
		command.Args = []string{"/bin/bash", "-l"}
	}
	command.Env = map[string]string{"TERM": "xterm-256color"}
	maps.Copy(command.Env, body.Env)
	size, err := sizeOf(*body.Terminal)
	command.Terminal = &size
	return command, err
}

func sizeOf(size apiv1.TerminalSize) (agentclient.Size, error) {
	if size.Cols == 0 || size.Rows == 0 {
		return agentclient.Size{}, sandbox.Errorf(sandbox.Invalid, "a terminal's cols and rows are from 1 to %d", math.MaxUint16)
	}
	return agentclient.Size{Cols: uint32(size.Cols), Rows: uint32(size.Rows)}, nil
}

func startEvent(command running) apiv1.CommandEvent {
	return apiv1.CommandEvent{
		Type: apiv1.CommandEventTypeStart, Offset: command.Offset(), ID: command.ID, PID: int(command.PID), Terminal: command.Terminal,
		Boots: command.Boots(),
	}
}

func exitView(exit agentclient.Exit) *apiv1.CommandExit {
	return &apiv1.CommandExit{Code: exit.ShellCode(), Signal: unix.SignalName(exit.Signal), TimedOut: exit.TimedOut, OutOfMemory: exit.OutOfMemory}
}
