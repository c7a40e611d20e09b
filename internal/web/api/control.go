package api

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

const (
	inputChunk = 256 << 10
	lastSignal = 64
)

// ListCommands lists the commands that run in a sandbox.
func (s *Server) ListCommands(w http.ResponseWriter, r *http.Request, ref string) {
	if !s.allowMember(w, r) {
		return
	}
	var list *processpb.ListResponse
	err := s.Relay.Do(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) (err error) {
		list, err = guest.Process.List(ctx, &processpb.ListRequest{})
		return err
	})
	commands := mapAll(list.GetProcesses(), func(process *processpb.ProcessInfo) apiv1.Command {
		config := process.GetConfig()
		return apiv1.Command{
			PID: int(process.GetPid()), Args: append([]string{config.GetCmd()}, config.GetArgs()...), Cwd: config.GetCwd(), Tag: process.GetTag(),
		}
	})
	s.respond(w, r, http.StatusOK, apiv1.CommandList{Commands: commands}, err)
}

// SendInput writes the request's body to a command.
func (s *Server) SendInput(w http.ResponseWriter, r *http.Request, ref, commandRef string, params apiv1.SendInputParams) {
	selector := selectorOf(commandRef)
	err := sendChunks(r.Body, func(chunk []byte) error {
		return s.Relay.Do(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) error {
			input := &processpb.ProcessInput{Input: &processpb.ProcessInput_Stdin{Stdin: chunk}}
			_, err := guest.Process.SendInput(ctx, &processpb.SendInputRequest{Process: selector, Input: input})
			return err
		})
	})
	if err == nil && params.Close {
		err = s.Relay.Do(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) error {
			_, err := guest.Process.CloseStdin(ctx, &processpb.CloseStdinRequest{Process: selector})
			return err
		})
	}
	s.respond(w, r, http.StatusNoContent, nil, err)
}

// sendChunks calls send at least once, so that even an empty body finds out if it has a place to go.
func sendChunks(body io.Reader, send func([]byte) error) error {
	for first := true; ; first = false {
		chunk, err := io.ReadAll(io.LimitReader(body, inputChunk))
		if err != nil {
			return errCutShort
		}
		if first || len(chunk) > 0 {
			err = send(chunk)
		}
		if err != nil || len(chunk) < inputChunk {
			return err
		}
	}
}

// ResizeTerminal changes the size of a command's terminal.
func (s *Server) ResizeTerminal(w http.ResponseWriter, r *http.Request, ref, commandRef string) {
	var body apiv1.TerminalSize
	if !s.readJSON(w, r, &body) {
		return
	}
	size, err := sizeOf(body)
	if err == nil {
		err = s.Relay.Do(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) error {
			_, err := guest.Process.Update(ctx, &processpb.UpdateRequest{Process: selectorOf(commandRef), Pty: size.PTY()})
			return err
		})
	}
	s.respond(w, r, http.StatusNoContent, nil, err)
}

// SignalCommand signals a command's tree.
func (s *Server) SignalCommand(w http.ResponseWriter, r *http.Request, ref, commandRef string) {
	var body apiv1.SignalRequest
	if !s.readJSON(w, r, &body) {
		return
	}
	signal, err := signalOf(cmp.Or(body.Signal, "TERM"))
	if err == nil {
		err = s.Relay.Do(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) error {
			_, err := guest.Process.SendSignal(ctx, &processpb.SendSignalRequest{Process: selectorOf(commandRef), Signal: signal})
			return err
		})
	}
	s.respond(w, r, http.StatusNoContent, nil, err)
}

// HangUpCommand sends SIGHUP for a client that is leaving.
func (s *Server) HangUpCommand(w http.ResponseWriter, r *http.Request, ref, commandRef string, params apiv1.HangUpCommandParams) {
	if params.Boots < 0 {
		s.fail(w, r, sandbox.Errorf(sandbox.Invalid, "boots cannot be negative: give that of the command's start event"))
		return
	}
	err := s.Relay.Depart(r.Context(), ref, relay.Departure{Command: selectorOf(commandRef), Boots: params.Boots, Signal: unix.SIGHUP})
	s.respond(w, r, http.StatusNoContent, nil, err)
}

func signalOf(name string) (processpb.Signal, error) {
	number, err := strconv.ParseInt(name, 10, 32)
	if err != nil {
		number = int64(unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG")))
	}
	if number < 1 || number > lastSignal {
		return 0, sandbox.Errorf(sandbox.Invalid, "%.20q is not a signal: give a name such as TERM, INT or KILL, or a number", name)
	}
	return processpb.Signal(number), nil
}

func selectorOf(ref string) *processpb.ProcessSelector {
	if pid, err := strconv.ParseUint(ref, 10, 32); err == nil {
		return agentclient.ByPID(uint32(pid))
	}
	return agentclient.ByID(strings.ToValidUTF8(ref, "?"))
}
