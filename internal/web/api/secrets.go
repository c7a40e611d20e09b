package api

import (
	"context"
	"net/http"

	"torpor/internal/host/network"
	"torpor/internal/sandbox"
	"torpor/internal/secret"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

// ListSecrets returns one page of the team's secrets.
func (s *Server) ListSecrets(w http.ResponseWriter, r *http.Request, params apiv1.ListSecretsParams) error {
	limit, err := httpx.PageLimit(params.Limit)
	if err != nil {
		return err
	}
	page, next, err := s.Secrets.List(r.Context(), limit, params.Cursor)
	return respond(w, http.StatusOK, apiv1.SecretList{Secrets: httpx.Map(page, secretView), NextCursor: next}, err)
}

// SetSecret makes or rotates a secret.
func (s *Server) SetSecret(w http.ResponseWriter, r *http.Request, name string) error {
	var body apiv1.SecretValue
	if err := readJSON(r, &body); err != nil {
		// The usual errors quote part of the body.
		return sandbox.Errorf(sandbox.KindOf(err), `the request's body must be JSON like {"value": "…"}, in UTF-8 and with a value of at most 64KiB`)
	}
	info, err := s.Secrets.Set(r.Context(), name, body.Value)
	return respond(w, http.StatusOK, secretView(info), err)
}

// DeleteSecret removes a secret.
func (s *Server) DeleteSecret(w http.ResponseWriter, r *http.Request, ref string) error {
	return httpx.NoContent(w, s.Secrets.Delete(r.Context(), ref))
}

func secretView(info secret.Info) apiv1.Secret {
	return apiv1.Secret{ID: info.ID, Name: info.Ref.Name, Version: info.Version, Locked: info.Locked, CreatedAt: info.CreatedAt, UpdatedAt: info.UpdatedAt}
}

// grantsOf checks a request's grants. Their form comes first, since it limits how many are looked up.
func (s *Server) grantsOf(ctx context.Context, body []apiv1.SecretGrant) ([]sandbox.SecretGrant, error) {
	grants := httpx.Map(body, func(g apiv1.SecretGrant) sandbox.SecretGrant {
		return sandbox.SecretGrant{Variable: g.Variable, Secret: sandbox.SecretName(g.Secret), Hosts: g.Hosts}
	})
	if err := network.Validate(sandbox.Egress{Secrets: grants}); err != nil {
		return nil, err
	}
	return grants, s.Secrets.CheckGrants(ctx, grants)
}

func grantView(g sandbox.SecretGrant) apiv1.SecretGrant {
	return apiv1.SecretGrant{Variable: g.Variable, Secret: g.Secret, Hosts: g.Hosts}
}

// ListConnections says where a sandbox went.
func (s *Server) ListConnections(w http.ResponseWriter, r *http.Request, ref string, params apiv1.ListConnectionsParams) error {
	limit, err := httpx.PageLimit(params.Limit)
	if err != nil {
		return err
	}
	id, lines, err := s.Connections.List(r.Context(), ref, params.After, limit)
	return respond(w, http.StatusOK, apiv1.ConnectionList{SandboxID: id, Connections: httpx.Map(lines, func(c sandbox.Connection) apiv1.Connection {
		return apiv1.Connection{
			Seq: c.Seq, Time: c.Time.UTC(), Protocol: c.Protocol, Name: c.Name, Address: c.Address, Port: c.Port, Allowed: !c.Refused,
			Count: c.Count, SentBytes: c.Sent, ReceivedBytes: c.Received, Secrets: c.Secrets,
		}
	})}, err)
}
