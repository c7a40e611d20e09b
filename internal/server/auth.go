package server

import (
	"context"

	"torpor/internal/api"
	"torpor/internal/auth"
	"torpor/internal/datadir"
)

func (s *server) openAuth(ctx context.Context) (err error) {
	if s.keys, err = auth.Open(ctx, s.store); err != nil {
		return err
	}
	earlier, _ := datadir.ReadClient(string(s.data)) // without one, a new key is made
	if s.client.APIKey, err = s.keys.EnsureOperator(ctx, earlier.APIKey); err != nil || s.client.APIKey == earlier.APIKey {
		return err
	}
	return s.data.WriteClient(s.client)
}

func (s *server) routeAPI(context.Context) error {
	s.api.Log, s.api.Keys, s.api.Version, s.api.Domain = s.log, s.keys, s.config.Version, s.client.Domain
	s.mux.Handle(api.Prefix+"/", api.New(s.api))
	return nil
}
