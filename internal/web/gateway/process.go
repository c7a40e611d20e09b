package gateway

import (
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect"

	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/processpb"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
)

// processService is E2B's process service.
type processService struct{ *Gateway }

func processes(client *agentclient.Client) processpb.ProcessClient { return client.Process }

func (s processService) List(ctx context.Context, request *processpb.ListRequest) (*processpb.ListResponse, error) {
	return forward(ctx, s.Gateway, processes, processpb.ProcessClient.List, request)
}

func (s processService) SendInput(ctx context.Context, request *processpb.SendInputRequest) (*processpb.SendInputResponse, error) {
	return forward(ctx, s.Gateway, processes, processpb.ProcessClient.SendInput, request)
}

func (s processService) CloseStdin(ctx context.Context, request *processpb.CloseStdinRequest) (*processpb.CloseStdinResponse, error) {
	return forward(ctx, s.Gateway, processes, processpb.ProcessClient.CloseStdin, request)
}

func (s processService) Update(ctx context.Context, request *processpb.UpdateRequest) (*processpb.UpdateResponse, error) {
	return forward(ctx, s.Gateway, processes, processpb.ProcessClient.Update, request)
}

func (s processService) SendSignal(ctx context.Context, request *processpb.SendSignalRequest) (*processpb.SendSignalResponse, error) {
	return forward(ctx, s.Gateway, processes, processpb.ProcessClient.SendSignal, request)
}

// StreamInput makes a call of each message, so that the sandbox may sleep between them.
func (s processService) StreamInput(
	ctx context.Context, stream *connect.ClientStream[processpb.StreamInputRequest],
) (*processpb.StreamInputResponse, error) {
	var process *processpb.ProcessSelector
	for stream.Receive() {
		if start := stream.Msg().GetStart(); start != nil {
			process = start.GetProcess()
		}
		if data := stream.Msg().GetData(); data != nil {
			if _, err := s.SendInput(ctx, &processpb.SendInputRequest{Process: process, Input: data.GetInput()}); err != nil {
				return nil, err
			}
		}
	}
	return &processpb.StreamInputResponse{}, stream.Err()
}

func (s processService) Start(ctx context.Context, request *processpb.StartRequest, stream *connect.ServerStream[processpb.StartResponse]) error {
	config := request.GetProcess()
	if config.GetCmd() == "" {
		return s.rpcError(ctx, sandbox.Errorf(sandbox.Invalid, "process.cmd is empty: name a program to run"))
	}
	spec := agentclient.Command{
		Args: append([]string{config.GetCmd()}, config.GetArgs()...), Env: config.GetEnvs(), Dir: config.GetCwd(),
		User: rpcUser(ctx), Tag: request.GetTag(), Stdin: request.Stdin == nil || request.GetStdin(), AwaitOutput: true,
	}
	if pty := request.GetPty(); pty != nil {
		spec.Terminal = &agentclient.Size{Cols: pty.GetSize().GetCols(), Rows: pty.GetSize().GetRows()}
	}
	// The timeout of this call is also the lifetime of the process.
	if deadline, ok := ctx.Deadline(); ok {
		spec.Timeout = max(time.Until(deadline), time.Millisecond)
	}
	command, err := s.relay.Start(ctx, sandboxID(ctx), spec)
	if err != nil {
		return s.rpcError(ctx, err)
	}
	return s.rpcError(ctx, streamCommand(ctx, command, false, stream, func(event *processpb.ProcessEvent) *processpb.StartResponse {
		return &processpb.StartResponse{Event: event}
	}))
}

// Connect attaches to a command, from the first byte of output that no client has received.
func (s processService) Connect(ctx context.Context, request *processpb.ConnectRequest, stream *connect.ServerStream[processpb.ConnectResponse]) error {
	command, err := s.relay.Attach(ctx, sandboxID(ctx), request.GetProcess(), agentclient.Undelivered)
	if err != nil {
		return s.rpcError(ctx, err)
	}
	return s.rpcError(ctx, streamCommand(ctx, command, true, stream, func(event *processpb.ProcessEvent) *processpb.ConnectResponse {
		return &processpb.ConnectResponse{Event: event}
	}))
}

// streamCommand sends a command's events. joined means that the command began before this stream.
func streamCommand[Message any](
	ctx context.Context, command *relay.Command, joined bool, stream *connect.ServerStream[Message], wrap func(*processpb.ProcessEvent) *Message,
) error {
	defer command.Close()
	out, err := startStream(ctx, stream,
		wrap(wire.StartEvent(command.PID)),
		wrap(&processpb.ProcessEvent{Event: &processpb.ProcessEvent_Keepalive{Keepalive: &processpb.ProcessEvent_KeepAlive{}}}))
	if err != nil {
		return err
	}
	defer out.stop()
	var missed int64
	for first := true; ctx.Err() == nil; first = false {
		event, err := command.Next(ctx)
		switch {
		case err != nil:
			return err
		case event.Exit != nil && event.Exit.TimedOut: // A client would take an end event for the command's own failure.
			return context.DeadlineExceeded
		case event.Exit != nil && missed > 0:
			return outputLost(missed, *event.Exit)
		case event.Exit != nil:
			return out.send(wrap(wire.EndEvent(event.Exit.Code, event.Exit.String())))
		case !first || !joined: // A client that joins late does not expect what was dropped before it came.
			missed += event.Missed
		}
		if err := out.send(wrap(dataEvent(event, command.Terminal))); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// outputLost is sent instead of the end event, after which a client would believe that it had all of the output.
func outputLost(missed int64, exit agentclient.Exit) error {
	return connect.NewError(connect.CodeDataLoss, fmt.Errorf(
		"the command ended with %s, but %d bytes of its output were dropped because this client did not read them in time: "+
			"read without long pauses, or write the output to a file", exit, missed))
}

func dataEvent(event agentclient.Event, terminal bool) *processpb.ProcessEvent {
	if event.Missed > 0 { // E2B's protocol has no other way to report dropped output.
		event.Stream, event.Data = agentclient.Stderr, []byte(agentclient.MissedNotice(event.Missed))
	}
	switch {
	case terminal:
		return wire.DataEvent(agentpb.Stream_STREAM_TERMINAL, event.Data)
	case event.Stream == agentclient.Stderr:
		return wire.DataEvent(agentpb.Stream_STREAM_STDERR, event.Data)
	}
	return wire.DataEvent(agentpb.Stream_STREAM_STDOUT, event.Data)
}
