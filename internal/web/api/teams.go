package api

import (
	"context"
	"net/http"

	"torpor/internal/store"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

// ListTeams shows the quota and use of the teams that the caller may see.
func (s *Server) ListTeams(w http.ResponseWriter, r *http.Request) error {
	names, err := s.Keys.Teams(r.Context())
	if err != nil {
		return err
	}
	var list apiv1.TeamList
	for _, name := range names {
		team, err := s.teamView(r.Context(), name)
		if err != nil {
			return err
		}
		list.Teams = append(list.Teams, team)
	}
	return httpx.WriteJSON(w, http.StatusOK, list)
}

// UpdateQuota changes a team's quota.
func (s *Server) UpdateQuota(w http.ResponseWriter, r *http.Request, name string) error {
	var body apiv1.QuotaChange
	if err := readJSON(r, &body); err != nil {
		return err
	}
	err := s.Keys.ChangeQuota(r.Context(), name, func(quota *store.Quota) {
		setIfGiven(&quota.Awake, body.Awake)
		setIfGiven(&quota.CPUs, body.CPUs)
		setIfGiven(&quota.MemoryBytes, body.MemoryBytes)
		setIfGiven(&quota.StorageBytes, body.StorageBytes)
		setIfGiven(&quota.RequestRate, body.RequestRate)
	})
	if err != nil {
		return err
	}
	team, err := s.teamView(r.Context(), name)
	return respond(w, http.StatusOK, team, err)
}

func (s *Server) teamView(ctx context.Context, name string) (apiv1.Team, error) {
	quota := s.Keys.Quota(name)
	use, err := s.Quotas.Use(ctx, name)
	return apiv1.Team{
		Name: name,
		Quota: apiv1.Quota{
			Awake: quota.Awake, CPUs: quota.CPUs, MemoryBytes: quota.MemoryBytes, StorageBytes: quota.StorageBytes, RequestRate: quota.RequestRate,
		},
		Use: apiv1.TeamUse{Awake: use.Awake, CPUs: use.CPUs, MemoryBytes: use.MemoryBytes, StorageBytes: use.StorageBytes},
	}, err
}

func setIfGiven[T any](field, given *T) {
	if given != nil {
		*field = *given
	}
}
