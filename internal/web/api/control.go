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
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

const (
	inputChunk = 256 << 10
	lastSignal = 64
)

// ListCommands lists the commands that run in a sandbox.
func (s *Server) ListCommands(w http.ResponseWriter, r *http.Request, ref string) error {
	if err := auth.RequireMember(r.Context()); err != nil {
		return err
	}
	var list *processpb.ListResponse
	err := s.Relay.Do(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) (err error) {
		list, err = guest.Process.List(ctx, &processpb.ListRequest{})
		return err
	})
	commands := httpx.Map(list.GetProcesses(), func(process *processpb.ProcessInfo) apiv1.Command {
		config := process.GetConfig()
		return apiv1.Command{
			PID: int(process.GetPid()), Args: append([]string{config.GetCmd()}, config.GetArgs()...), Cwd: config.GetCwd(), Tag: process.GetTag(),
		}
	})
	return respond(w, http.StatusOK, apiv1.CommandList{Commands: commands}, err)
}

// SendInput writes the request's body to a command.
func (s *Server) SendInput(w http.ResponseWriter, r *http.Request, ref, commandRef string, params apiv1.SendInputParams) error {
	command := s.Relay.Control(ref, selectorOf(commandRef))
	err := sendChunks(r.Body, func(chunk []byte) error { return command.Write(r.Context(), chunk) })
	if err == nil && params.Close {
		err = command.CloseStdin(r.Context())
	}
	return httpx.NoContent(w, err)
}

// sendChunks passes body to send in pieces. It calls send at least once, so that an empty body also fails if the
// command is gone.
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
func (s *Server) ResizeTerminal(w http.ResponseWriter, r *http.Request, ref, commandRef string) error {
	var body apiv1.TerminalSize
	if err := readJSON(r, &body); err != nil {
		return err
	}
	size, err := sizeOf(body)
	if err == nil {
		err = s.Relay.Control(ref, selectorOf(commandRef)).Resize(r.Context(), size)
	}
	return httpx.NoContent(w, err)
}

// SignalCommand signals a command's tree.
func (s *Server) SignalCommand(w http.ResponseWriter, r *http.Request, ref, commandRef string) error {
	var body apiv1.SignalRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	signal, err := signalOf(cmp.Or(body.Signal, "TERM"))
	if err == nil {
		err = s.Relay.Control(ref, selectorOf(commandRef)).Signal(r.Context(), signal)
	}
	return httpx.NoContent(w, err)
}

// HangUpCommand sends SIGHUP for a client that is leaving.
func (s *Server) HangUpCommand(w http.ResponseWriter, r *http.Request, ref, commandRef string, params apiv1.HangUpCommandParams) error {
	if params.Boots < 0 {
		return sandbox.Errorf(sandbox.Invalid, "boots cannot be negative: give that of the command's start event")
	}
	err := s.Relay.Depart(r.Context(), ref, relay.Departure{Command: selectorOf(commandRef), Boots: params.Boots, Signal: unix.SIGHUP})
	return httpx.NoContent(w, err)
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
