// Package terminaltest uses a terminal over its WebSocket, as the dashboard does.
package terminaltest

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"torpor/internal/web/apiv1"
	"torpor/test/harness"
)

// Start starts a shell, and returns the path of its WebSocket.
func Start(t testing.TB, s *harness.Server, id string) string {
	t.Helper()
	commands := apiv1.Prefix + "/sandboxes/" + id + "/commands"
	started := s.HTTP(t, http.MethodPost, commands, `{"terminal": {"cols": 80, "rows": 24}, "background": true}`).Object(t)
	return commands + "/" + started.String("id") + "/terminal"
}

// Socket is one connection to a terminal.
type Socket struct {
	*websocket.Conn

	t   testing.TB
	ctx context.Context
}

// Dial connects as a page of an origin. It returns the handshake's status, and a socket if that is 101.
func Dial(t testing.TB, s *harness.Server, path, origin string) (*Socket, int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	conn, response, err := websocket.Dial(ctx, s.URL+path, &websocket.DialOptions{
		Subprotocols: []string{"torpor.terminal", "torpor.key." + s.Key}, HTTPHeader: http.Header{"Origin": {origin}},
	})
	if response == nil {
		t.Fatal(err)
	} else if err != nil {
		return nil, response.StatusCode
	}
	t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(1 << 20)
	return &Socket{Conn: conn, t: t, ctx: ctx}, response.StatusCode
}

// Connect is Dial from the server's own origin, which must succeed.
func Connect(t testing.TB, s *harness.Server, path string) *Socket {
	t.Helper()
	socket, status := Dial(t, s, path, s.URL)
	if socket == nil {
		t.Fatalf("the handshake's status is %d", status)
	}
	return socket
}

// Send sends one message.
func (s *Socket) Send(input apiv1.TerminalInput) {
	s.t.Helper()
	if err := wsjson.Write(s.ctx, s.Conn, input); err != nil {
		s.t.Fatal(err)
	}
}

// Until reads up to the first event that is wanted.
func (s *Socket) Until(wanted func(apiv1.TerminalEvent) bool) apiv1.TerminalEvent {
	s.t.Helper()
	var failure *apiv1.Error
	for {
		var event apiv1.TerminalEvent
		if err := wsjson.Read(s.ctx, s.Conn, &event); err != nil {
			s.t.Fatalf("%v, after the error %+v", err, failure)
		}
		if wanted(event) {
			return event
		}
		failure = event.Error
	}
}

// Await reads up to an event of a type.
func (s *Socket) Await(eventType string) apiv1.TerminalEvent {
	s.t.Helper()
	return s.Until(func(event apiv1.TerminalEvent) bool { return event.Type == eventType })
}

// Type sends keys under an id, and waits until they are written and the output holds want.
func (s *Socket) Type(id, keys, want string) {
	s.t.Helper()
	s.Send(apiv1.TerminalInput{ID: id, Data: []byte(keys)})
	output, written := "", false
	s.Until(func(event apiv1.TerminalEvent) bool {
		output, written = output+string(event.Data), written || event.Type == "written"
		return written && strings.Contains(output, want)
	})
}
