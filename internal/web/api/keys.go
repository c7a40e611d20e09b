package api

import (
	"net/http"

	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

// ListKeys lists the keys that the caller manages.
func (s *Server) ListKeys(w http.ResponseWriter, r *http.Request, params apiv1.ListKeysParams) error {
	keys, err := s.Keys.List(r.Context(), params.Team)
	return respond(w, http.StatusOK, apiv1.KeyList{Keys: httpx.Map(keys, keyView)}, err)
}

// CreateKey makes a key and shows its secret.
func (s *Server) CreateKey(w http.ResponseWriter, r *http.Request) error {
	var body apiv1.KeyRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	key, secret, err := s.Keys.Create(r.Context(), auth.KeyRequest{Name: body.Name, Team: body.Team, Role: sandbox.Role(body.Role)})
	view := keyView(key)
	view.Secret = secret
	return respond(w, http.StatusCreated, view, err)
}

// RevokeKey ends a key.
func (s *Server) RevokeKey(w http.ResponseWriter, r *http.Request, id string) error {
	return httpx.NoContent(w, s.Keys.Revoke(r.Context(), id))
}

func keyView(key store.Key) apiv1.Key {
	return apiv1.Key{
		ID: key.ID, Name: key.Name, Team: key.Team, Role: apiv1.Role(key.Role),
		Hint: key.Hint, CreatedAt: key.CreatedAt, RevokedAt: key.RevokedAt,
	}
}
