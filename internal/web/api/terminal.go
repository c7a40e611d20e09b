package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"torpor/internal/base/wait"
	"torpor/internal/guest/agentclient"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
)

const (
	terminalProtocol   = "torpor.terminal"
	maxTerminalMessage = 128 << 10
	// terminalWindow bounds the output that a client has yet to draw, and so how long Ctrl-C takes to show.
	terminalWindow = 128 << 10
	// aliveInterval lets a browser, which cannot see pings, notice a connection that has died in silence.
	aliveInterval = 5 * time.Second
)

var inputID = regexp.MustCompile(`^[0-9A-Za-z]{1,64}$`)

// ConnectTerminal carries a terminal over a WebSocket.
func (s *Server) ConnectTerminal(w http.ResponseWriter, r *http.Request, ref, commandRef string, params apiv1.ConnectTerminalParams) error {
	if err := auth.RequireMember(r.Context()); err != nil {
		return err
	}
	sb, err := s.Sandboxes.Get(r.Context(), ref)
	switch {
	case err != nil:
		return err
	case params.Offset < 0 || params.Boots < 0:
		return sandbox.Errorf(sandbox.Invalid, "offset and boots cannot be negative")
	case !strings.EqualFold(r.Header.Get("Upgrade"), "websocket"):
		return sandbox.Errorf(sandbox.Invalid, "this route takes only a WebSocket: let any proxy in between pass upgrades")
	}
	// Accept refuses a page of another origin, and answers a handshake that fails.
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{terminalProtocol}})
	if err != nil {
		return nil
	}
	conn.SetReadLimit(maxTerminalMessage)
	socket := &terminalSocket{
		server: s, request: r, conn: conn, sandboxID: sb.ID,
		terminal: s.Relay.Terminal(sb.ID, cmp.Or(params.Boots, sb.Boots), selectorOf(commandRef)),
		keys:     make(chan apiv1.TerminalInput, 1), sizes: make(chan agentclient.Size, 1), progress: make(chan struct{}, 1),
	}
	socket.shown.Store(params.Offset)
	socket.serve(params.Offset)
	return nil
}

// terminalSocket is one connection of a terminal's client.
type terminalSocket struct {
	server    *Server
	request   *http.Request
	conn      *websocket.Conn
	sandboxID string
	terminal  relay.Terminal

	// keys and sizes hold what is yet to reach the guest. Reading never waits for the guest, since a program
	// may take no keys until the client has confirmed its output.
	keys  chan apiv1.TerminalInput
	sizes chan agentclient.Size
	// shown is the offset that the client has confirmed, and progress says that it has changed.
	shown    atomic.Int64
	progress chan struct{}
}

// serve returns once the command has ended, or either side has failed.
func (t *terminalSocket) serve(offset int64) {
	ctx, stop := context.WithCancelCause(t.request.Context())
	// The connection outlasts ctx, so that the client can be told why it ends.
	connected := context.WithoutCancel(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() { stop(t.receive(connected)) })
	tasks.Go(func() { stop(t.write(ctx)) })
	tasks.Go(func() {
		for t.send(apiv1.TerminalEvent{Type: "alive"}) == nil && wait.For(ctx, aliveInterval) {
		}
	})
	if err := t.follow(ctx, offset); err != nil {
		err = cmp.Or(context.Cause(ctx), err)
		event := apiv1.TerminalEvent{Type: "error", Error: new(t.server.explain(t.request, err))}
		if relay.IsLost(err) {
			event.Type = "lost"
		}
		_ = t.send(event) // The client may be what failed.
	}
	stop(nil)
	_ = t.conn.Close(websocket.StatusNormalClosure, "")
	tasks.Wait()
}

var errSocketClosed = sandbox.Errorf(sandbox.Unavailable, "the connection was lost")

// send needs no deadline of its own, since the connection has the server's limit on stalls.
func (t *terminalSocket) send(event apiv1.TerminalEvent) error {
	if wsjson.Write(context.WithoutCancel(t.request.Context()), t.conn, event) != nil {
		return errSocketClosed
	}
	return nil
}

// receive sorts the client's messages.
func (t *terminalSocket) receive(ctx context.Context) error {
	for {
		_, text, err := t.conn.Read(ctx)
		if err != nil {
			return errSocketClosed
		}
		var input apiv1.TerminalInput
		if err := json.Unmarshal(text, &input); err != nil {
			return explainJSON(err)
		}
		if input.Shown > t.shown.Load() {
			t.shown.Store(input.Shown)
			replace(t.progress, struct{}{})
		}
		if input.Size != nil {
			size, err := sizeOf(*input.Size)
			if err != nil {
				return err
			}
			replace(t.sizes, size)
		}
		if len(input.Data) == 0 {
			continue
		}
		if !inputID.MatchString(input.ID) {
			return sandbox.Errorf(sandbox.Invalid, "data needs an id of 1 to 64 letters and digits")
		}
		select {
		case t.keys <- input:
		default:
			return sandbox.Errorf(sandbox.Invalid, "wait for the written event before sending more data")
		}
	}
}

// replace leaves value in a channel of capacity one, whose only sender is the caller.
func replace[T any](channel chan T, value T) {
	select {
	case <-channel:
	default:
	}
	channel <- value
}

// write passes keys and sizes to the guest. A size waits for keys while the sandbox sleeps, since moving a window
// should wake nothing.
func (t *terminalSocket) write(ctx context.Context) error {
	var size agentclient.Size
	for {
		var input apiv1.TerminalInput
		select {
		case <-ctx.Done():
			return ctx.Err()
		case size = <-t.sizes:
			sb, err := t.server.Sandboxes.Get(ctx, t.sandboxID)
			if err != nil || sb.State != sandbox.Running {
				continue
			}
		case input = <-t.keys:
			select {
			case size = <-t.sizes:
			default:
			}
		}
		if err := t.apply(ctx, size, input); sandbox.KindOf(err) == sandbox.NotFound {
			// The command has ended, and follow will say how after its last output.
			<-ctx.Done()
		} else if err != nil {
			return err
		}
		size = agentclient.Size{}
	}
}

func (t *terminalSocket) apply(ctx context.Context, size agentclient.Size, input apiv1.TerminalInput) error {
	if size != (agentclient.Size{}) {
		if err := t.terminal.Resize(ctx, size); err != nil {
			return err
		}
	}
	if len(input.Data) == 0 {
		return nil
	}
	if err := t.terminal.WriteOnce(ctx, input.ID, input.Data); err != nil {
		return err
	}
	return t.send(apiv1.TerminalEvent{Type: "written", ID: input.ID})
}

// follow sends the command's output, and returns nil once it has sent the exit.
func (t *terminalSocket) follow(ctx context.Context, offset int64) error {
	command, undelivered, err := t.terminal.Follow(ctx, offset)
	if err != nil {
		return err
	}
	defer command.Close()
	for view := (apiv1.TerminalEvent{Type: "start", ID: command.ID, Offset: undelivered}); ; {
		if err := t.send(view); err != nil || view.Exit != nil {
			return err
		}
		for command.Offset()-t.shown.Load() >= terminalWindow {
			select {
			case <-t.progress:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		event, err := command.Next(ctx)
		view = apiv1.TerminalEvent{Type: "output", Offset: command.Offset(), Data: event.Data, Missed: event.Missed}
		switch {
		case err != nil:
			return err
		case event.Exit != nil:
			view.Type, view.Exit = "exit", exitView(*event.Exit)
		case event.Missed > 0:
			view.Type = "gap"
		}
	}
}
