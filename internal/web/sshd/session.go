package sshd

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
)

const (
	// statusFailed is what ssh itself exits with when the fault is not the command's.
	statusFailed = 255
	maxVariables = 64
)

// session is a channel that runs one command. Its requests are those of RFC 4254, section 6.
type session struct {
	*client
	channel ssh.Channel
	// command gathers what the requests before the start ask for.
	command agentclient.Command
	begun   bool
	// running is nil until the command has started.
	running *relay.Session
}

func (c *client) serveSession(ctx context.Context, offer ssh.NewChannel) {
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	var output sync.WaitGroup
	defer output.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	s := &session{client: c, channel: channel}
	s.command = agentclient.Command{User: c.user, Env: map[string]string{}, Tag: "ssh", Stdin: true, AwaitOutput: true}
	for request := range requests {
		if s.begun || !s.chooseProgram(request) {
			_ = request.Reply(s.adjust(ctx, request), nil)
			continue
		}
		s.begun = true
		_ = request.Reply(true, nil) // A failure to start goes to standard error, where it can say why.
		// A shell that reads its input and an SFTP server may wait for ever, so only their traffic counts as work.
		if s.running, err = c.relay.StartSession(ctx, c.sandboxID, s.command, request.Type != "exec"); err != nil {
			s.end(0, err)
			continue
		}
		output.Go(func() {
			defer s.running.Close()
			if status, err := s.run(ctx, request.Type == "subsystem"); ctx.Err() == nil {
				s.end(status, err)
			}
		})
	}
}

// chooseProgram reports whether a request starts the command.
func (s *session) chooseProgram(request *ssh.Request) bool {
	var named struct{ Text string }
	wellFormed := ssh.Unmarshal(request.Payload, &named) == nil
	switch {
	case request.Type == "shell":
		s.command.Args = []string{"/bin/bash", "-l"}
	case request.Type == "exec" && wellFormed:
		s.command.Line = named.Text
	case request.Type == "subsystem" && named.Text == "sftp":
		s.command.Args = []string{sandbox.AgentPath, wire.SFTPArgument}
	default:
		return false
	}
	return true
}

// adjust acts on any other request, and reports whether it could.
func (s *session) adjust(ctx context.Context, request *ssh.Request) bool {
	read := func(payload any) bool { return ssh.Unmarshal(request.Payload, payload) == nil }
	switch request.Type {
	case "env":
		var variable struct{ Name, Value string }
		return !s.begun && read(&variable) && s.setVariable(variable.Name, variable.Value)
	case "pty-req":
		var terminal struct {
			Term       string
			Cols, Rows uint32
			Rest       []byte `ssh:"rest"`
		}
		if s.begun || !read(&terminal) {
			return false
		}
		s.command.Terminal = &agentclient.Size{Cols: cmp.Or(terminal.Cols, 80), Rows: cmp.Or(terminal.Rows, 24)}
		return s.setVariable("TERM", terminal.Term)
	case "window-change":
		var window struct{ Cols, Rows, Width, Height uint32 }
		return s.running != nil && read(&window) && s.running.Resize(ctx, agentclient.Size{Cols: window.Cols, Rows: window.Rows}) == nil
	case "signal":
		var signal struct{ Name string }
		return s.running != nil && read(&signal) && s.running.Signal(ctx, processpb.Signal(unix.SignalNum("SIG"+signal.Name))) == nil
	}
	return false
}

// setVariable refuses the locale that ssh sends unasked. Few sandboxes have it, and programs then complain at each start.
func (s *session) setVariable(name, value string) bool {
	if name == "LANG" || strings.HasPrefix(name, "LC_") || len(s.command.Env) >= maxVariables || sandbox.ValidateVariable(name, value) != nil {
		return false
	}
	s.command.Env[name] = value
	return true
}

// run joins the channel to the command, and returns its exit status.
func (s *session) run(ctx context.Context, sftp bool) (int, error) {
	if sftp && s.running.OldAgent() {
		return 0, sandbox.Errorf(sandbox.Conflict, agentclient.TooOld)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		end := s.running.CloseStdin
		if s.running.Terminal { // Only a Ctrl-D ends a terminal's input.
			end = func(context.Context) error { return nil }
		}
		if err := passInput(ctx, s.channel, s.running.Write, end); err != nil && !isClosedInput(err) {
			cancel(err)
		}
	}()
	for {
		event, err := s.running.Next(ctx)
		switch {
		case err != nil:
			return 0, cmp.Or(context.Cause(ctx), err)
		case event.Exit != nil:
			return event.Exit.ShellCode(), nil
		case event.Missed > 0:
			return 0, sandbox.Errorf(sandbox.Conflict, "%d bytes of output were dropped because they were not read in time", event.Missed)
		case event.Stream == agentclient.Stderr:
			_, err = s.channel.Stderr().Write(event.Data)
		default:
			_, err = s.channel.Write(event.Data)
		}
		if err != nil { // The client has left.
			return statusFailed, nil
		}
	}
}

// end tells the client how the command ended. Its writes fail only if the client has left.
func (s *session) end(status int, err error) {
	if err != nil {
		status = statusFailed
		_, _ = fmt.Fprintf(s.channel.Stderr(), "torpor: %s\r\n", s.explain(err))
	}
	_ = s.channel.CloseWrite()
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(status)}))
	_ = s.channel.Close()
}
