package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"syscall"

	"connectrpc.com/connect"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/agentpb"
	"torpor/internal/guest/wire/processpb"
)

const maxSignal = 64

func (c *command) wirePID() uint32 { return uint32(c.pid) } // pids are small and positive

func (c *command) attachment(offset int64) *agentpb.Attachment {
	return &agentpb.Attachment{CommandId: c.id, Pid: c.wirePID(), Terminal: c.terminal, Offset: offset}
}

func (a *agent) Start(_ context.Context, request *agentpb.StartRequest) (*agentpb.Attachment, error) {
	if request.GetCommandId() == "" {
		return nil, failf(connect.CodeInvalidArgument, "a command needs an id")
	}
	if request.GetSession() {
		return a.startSession(request)
	}
	c, err := a.commands.start(a.settings.Load(), request)
	if err != nil {
		return nil, err
	}
	return c.attachment(0), nil
}

func (a *agent) Attach(_ context.Context, request *agentpb.AttachRequest) (*agentpb.Attachment, error) {
	c, err := a.commands.find(request.GetProcess())
	if err != nil {
		return nil, err
	}
	offset, err := c.log.attach(request.GetReaderId(), request.GetOffset())
	if err != nil {
		return nil, err
	}
	return c.attachment(offset), nil
}

func (a *agent) Read(ctx context.Context, request *agentpb.ReadRequest) (*agentpb.ReadResponse, error) {
	c, err := a.commands.findByID(request.GetCommandId())
	if err != nil {
		return nil, err
	}
	return c.log.read(ctx, request.GetReaderId(), request.GetOffset())
}

func (a *agent) Detach(_ context.Context, request *agentpb.DetachRequest) (*agentpb.DetachResponse, error) {
	c, err := a.commands.findByID(request.GetCommandId())
	if err != nil {
		return nil, err
	}
	c.log.detach(request.GetReaderId(), request.GetOffset())
	return &agentpb.DetachResponse{}, nil
}

func (a *agent) Listening(_ context.Context, request *agentpb.ListeningRequest) (*agentpb.ListeningResponse, error) {
	c, err := a.commands.findByID(request.GetCommandId())
	if err != nil {
		return nil, err
	}
	return &agentpb.ListeningResponse{Ports: c.tree.listening()}, nil
}

// processService serves E2B's process service, less the streams that only the gateway can offer.
type processService struct {
	processpb.UnimplementedProcessHandler
	commands *commandTable
	settings *atomic.Pointer[settings]
}

// Start serves E2B's call directly, as the baseline against which the gateway's cost is measured.
// Its stream ends with the connection, so the gateway uses Agent.Start and Agent.Read instead.
func (s processService) Start(ctx context.Context, request *processpb.StartRequest, stream *connect.ServerStream[processpb.StartResponse]) error {
	const reader = "direct"
	c, err := s.commands.start(s.settings.Load(), &agentpb.StartRequest{
		CommandId: rand.Text(), ReaderId: reader, Config: request.GetProcess(), Tag: request.GetTag(), Pty: request.GetPty(),
		Stdin: request.Stdin == nil || request.GetStdin(), AwaitOutput: true,
	})
	if err != nil {
		return err
	}
	var offset int64
	defer func() { c.log.detach(reader, offset) }()
	send := func(event *processpb.ProcessEvent) error { return stream.Send(&processpb.StartResponse{Event: event}) }
	for err = send(wire.StartEvent(c.wirePID())); err == nil; {
		var output *agentpb.ReadResponse
		output, err = c.log.read(ctx, reader, offset)
		if output.GetExit() != nil {
			code, signal := int(output.GetExit().GetCode()), syscall.Signal(output.GetExit().GetSignal())
			return send(wire.EndEvent(code, wire.ExitStatus(code, signal)))
		}
		offset += output.GetMissed()
		for _, chunk := range output.GetChunks() {
			offset += int64(len(chunk.GetData()))
			err = errors.Join(err, send(wire.DataEvent(chunk.GetStream(), chunk.GetData())))
		}
	}
	return err
}

func (s processService) List(context.Context, *processpb.ListRequest) (*processpb.ListResponse, error) {
	response := &processpb.ListResponse{}
	for _, c := range s.commands.all() {
		config := c.config.Load()
		if c.unlisted || c.over.Load() || config == nil {
			continue
		}
		info := &processpb.ProcessInfo{Pid: c.wirePID(), Config: config}
		if c.tag != "" {
			info.Tag = &c.tag
		}
		response.Processes = append(response.Processes, info)
	}
	return response, nil
}

func (s processService) SendInput(_ context.Context, request *processpb.SendInputRequest) (*processpb.SendInputResponse, error) {
	c, err := s.commands.findRunning(request.GetProcess())
	if err != nil {
		return nil, err
	}
	data := request.GetInput().GetStdin()
	if data == nil {
		data = request.GetInput().GetPty()
	}
	return &processpb.SendInputResponse{}, c.write(data)
}

func (s processService) CloseStdin(_ context.Context, request *processpb.CloseStdinRequest) (*processpb.CloseStdinResponse, error) {
	c, err := s.commands.findRunning(request.GetProcess())
	if err != nil {
		return nil, err
	}
	return &processpb.CloseStdinResponse{}, c.closeInput()
}

func (s processService) Update(_ context.Context, request *processpb.UpdateRequest) (*processpb.UpdateResponse, error) {
	c, err := s.commands.findRunning(request.GetProcess())
	if err == nil && request.GetPty() != nil {
		err = c.resize(request.GetPty().GetSize())
	}
	return &processpb.UpdateResponse{}, err
}

func (s processService) SendSignal(_ context.Context, request *processpb.SendSignalRequest) (*processpb.SendSignalResponse, error) {
	signal := syscall.Signal(request.GetSignal())
	if signal < 1 || signal > maxSignal {
		return nil, failf(connect.CodeInvalidArgument, "%d is not a signal", signal)
	}
	c, err := s.commands.findRunning(request.GetProcess())
	if err != nil {
		return nil, err
	}
	if signal == syscall.SIGKILL {
		c.kill(&c.killed)
	} else {
		c.tree.signal(signal)
	}
	return &processpb.SendSignalResponse{}, nil
}
