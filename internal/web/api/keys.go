package api

import (
	"net/http"

	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
)

// ListKeys lists the keys that the caller manages.
func (s *Server) ListKeys(w http.ResponseWriter, r *http.Request, params apiv1.ListKeysParams) {
	keys, err := s.Keys.List(r.Context(), params.Team)
	s.respond(w, r, http.StatusOK, apiv1.KeyList{Keys: mapAll(keys, keyView)}, err)
}

// CreateKey makes a key and shows its secret.
func (s *Server) CreateKey(w http.ResponseWriter, r *http.Request) {
	var body apiv1.KeyRequest
	if !s.readJSON(w, r, &body) {
		return
	}
	key, secret, err := s.Keys.Create(r.Context(), auth.KeyRequest{Name: body.Name, Team: body.Team, Role: sandbox.Role(body.Role)})
	view := keyView(key)
	view.Secret = secret
	s.respond(w, r, http.StatusCreated, view, err)
}

// RevokeKey ends a key.
func (s *Server) RevokeKey(w http.ResponseWriter, r *http.Request, id string) {
	s.respond(w, r, http.StatusNoContent, nil, s.Keys.Revoke(r.Context(), id))
}

func keyView(key store.Key) apiv1.Key {
	return apiv1.Key{
		ID: key.ID, Name: key.Name, Team: key.Team, Role: apiv1.Role(key.Role),
		Hint: key.Hint, CreatedAt: key.CreatedAt, RevokedAt: key.RevokedAt,
	}
}
