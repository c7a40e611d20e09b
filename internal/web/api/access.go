package api

import (
	"math"
	"net/http"

	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/gateway"
	"torpor/internal/web/httpx"
)

const (
	accessTokenHeader  = "X-Access-Token"
	trafficTokenHeader = "E2B-Traffic-Access-Token"
)

// GetSandboxSecrets returns the tokens and variables that sandboxView leaves out. The tokens belong to the calling
// key.
func (s *Server) GetSandboxSecrets(w http.ResponseWriter, r *http.Request, ref string) error {
	if err := auth.RequireMember(r.Context()); err != nil {
		return err
	}
	ctx := r.Context()
	sb, err := s.Sandboxes.Get(ctx, ref)
	env, _ := s.Sealing.OpenAll(sb.Env)
	return respond(w, http.StatusOK, apiv1.SandboxSecrets{
		AccessToken: s.Keys.Token(ctx, auth.AccessScope(sb)), TrafficToken: s.Keys.Token(ctx, auth.TrafficScope(sb)), Env: env,
	}, err)
}

// RotateSandboxTokens renews all of a sandbox's tokens.
func (s *Server) RotateSandboxTokens(w http.ResponseWriter, r *http.Request, ref string) error {
	sb, err := s.Sandboxes.RotateTokens(r.Context(), ref)
	return s.respondSandbox(w, sb, err)
}

// GetPort says how to reach a server inside a sandbox.
func (s *Server) GetPort(w http.ResponseWriter, r *http.Request, ref string, number int) error {
	ctx := r.Context()
	sb, err := s.Sandboxes.Get(ctx, ref)
	if err == nil && (number < 1 || number > math.MaxUint16) {
		err = sandbox.Errorf(sandbox.Invalid, "%d is not a port: give a number from 1 to 65535", number)
	}
	if err != nil {
		return err
	}
	var port apiv1.Port
	var secret string
	switch sb.Ports.Guard(number) {
	case sandbox.BySecretURL:
		if err := auth.RequireMember(r.Context()); err != nil {
			return err
		}
		port.Secret, secret = true, s.Keys.Token(ctx, auth.PortScope(sb, number))
	case sandbox.ByToken:
		port.Private = true
		header, scope := trafficTokenHeader, auth.TrafficScope(sb)
		if number == sandbox.AgentPort {
			header, scope = accessTokenHeader, auth.AccessScope(sb)
		}
		if token := s.Keys.Token(ctx, scope); token != "" {
			port.Headers = map[string]string{header: token}
		}
	}
	port.URL = gateway.PortURL(s.URL, s.Domains.For(sb), sb.ID, number, secret)
	return httpx.WriteJSON(w, http.StatusOK, port)
}
