package relay

import (
	"context"

	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire/processpb"
)

// Control acts on one running command. Each of its calls wakes the sandbox.
type Control struct {
	process *processpb.ProcessSelector
	run     func(context.Context, Call) error
}

// Control returns the control of a command in whichever boot its sandbox is in.
func (r *Relay) Control(ref string, process *processpb.ProcessSelector) Control {
	return Control{process: process, run: func(ctx context.Context, call Call) error { return r.Do(ctx, ref, call) }}
}

// Write sends data to the command in one message, and waits while the command is slow to take it.
func (c Control) Write(ctx context.Context, data []byte) error {
	input := &processpb.ProcessInput{Input: &processpb.ProcessInput_Stdin{Stdin: data}}
	return send(ctx, c, processpb.ProcessClient.SendInput, &processpb.SendInputRequest{Process: c.process, Input: input})
}

// CloseStdin ends the command's input.
func (c Control) CloseStdin(ctx context.Context) error {
	return send(ctx, c, processpb.ProcessClient.CloseStdin, &processpb.CloseStdinRequest{Process: c.process})
}

// Resize changes the size of the command's terminal.
func (c Control) Resize(ctx context.Context, size agentclient.Size) error {
	return send(ctx, c, processpb.ProcessClient.Update, &processpb.UpdateRequest{Process: c.process, Pty: size.PTY()})
}

// Signal signals the command and its descendants.
func (c Control) Signal(ctx context.Context, signal processpb.Signal) error {
	return send(ctx, c, processpb.ProcessClient.SendSignal, &processpb.SendSignalRequest{Process: c.process, Signal: signal})
}

// send calls one method of the guest's process service, and discards its empty answer.
func send[Request, Response any](
	ctx context.Context, c Control, method func(processpb.ProcessClient, context.Context, *Request) (*Response, error), request *Request,
) error {
	return c.run(ctx, func(ctx context.Context, client *agentclient.Client) error {
		_, err := method(client.Process, ctx, request)
		return err
	})
}
