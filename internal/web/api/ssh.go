package api

import (
	"context"
	"net/http"
	"strings"

	"github.com/coder/websocket"

	"torpor/internal/guest/agentclient"
	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
)

// ConnectSSH wakes a sandbox, and speaks SSH for it over a WebSocket, which proxies know how to pass.
func (s *Server) ConnectSSH(w http.ResponseWriter, r *http.Request, ref string) error {
	ctx := r.Context()
	if err := auth.RequireMember(ctx); err != nil {
		return err
	}
	sb, err := s.Sandboxes.Get(ctx, ref)
	if err != nil {
		return err
	}
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return sandbox.Errorf(sandbox.Invalid, "this route takes only a WebSocket: use `torpor ssh`, and let any proxy in between pass upgrades")
	}
	if err := s.Relay.Do(ctx, sb.ID, func(context.Context, *agentclient.Client) error { return nil }); err != nil {
		return err
	}
	if socket, err := websocket.Accept(w, r, nil); err == nil { // Accept answers a handshake that fails.
		s.sshd.Serve(ctx, websocket.NetConn(ctx, socket, websocket.MessageBinary), sb.ID)
	}
	return nil
}
