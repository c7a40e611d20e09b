package server

import (
	"cmp"
	"context"
	"sync"

	"torpor/internal/host/datadir"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
	"torpor/internal/team/quota"
	"torpor/internal/thread"
	"torpor/internal/web/api"
)

func (s *server) openAuth(ctx context.Context) (err error) {
	if s.keys, err = auth.Open(ctx, s.store); err != nil {
		return err
	}
	if s.member != nil {
		return s.shareKeys(ctx)
	}
	earlier, _ := datadir.ReadClient(string(s.data)) // without one, a new key is made
	if s.client.APIKey, err = s.keys.EnsureOperator(ctx, earlier.APIKey); err != nil || s.client.APIKey == earlier.APIKey {
		return err
	}
	return s.data.WriteClient(s.client)
}

// shareKeys is the rest of openAuth for a worker.
func (s *server) shareKeys(ctx context.Context) error {
	if err := s.keys.RegisterOperator(ctx, s.config.OperatorKey); err != nil {
		return err
	}
	s.client.APIKey = s.config.OperatorKey
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	var following sync.WaitGroup
	following.Go(func() { s.keys.Follow(life) })
	s.onClose(func() error { stop(); following.Wait(); return nil })
	return s.data.WriteClient(s.client)
}

// openAPI comes before sandboxes start, so that quotas cover the first wake.
func (s *server) openAPI(ctx context.Context) error {
	s.api.Sandboxes, s.api.Relay = s.manager, relay.New(s.manager)
	s.api.Threads = thread.New(s.store, s.manager, s.api.Relay, s.log)
	s.api.Quotas = &quota.Guard{Store: s.store, Limits: s.keys.Quota, StoredBytes: s.storedBytes}
	s.onClose(func() error { s.api.Threads.Close(); return nil })
	s.manager.Admit, s.manager.HoldStorage = s.api.Quotas.Admit, s.api.Quotas.HoldStorage
	return s.store.DropStaleAdmissions(ctx)
}

// storedBytes returns the size of a team's sandboxes, snapshots, volumes and templates.
func (s *server) storedBytes(ctx context.Context, team string) (int64, error) {
	stored, err := s.api.Meter.StoredBytes(ctx, team)
	if err != nil {
		return 0, err
	}
	volumes, err := s.api.Volumes.List(sandbox.WithActor(ctx, sandbox.Actor{Team: team}))
	if err != nil {
		return 0, err
	}
	for _, volume := range volumes {
		stored += volume.StoredBytes
	}
	templates, err := s.templates.StoredBytes(ctx, team)
	return stored + templates, err
}

func (s *server) routeAPI(context.Context) error {
	s.api.Log, s.api.Keys, s.api.URL, s.api.Domain = s.log, s.keys, cmp.Or(s.config.URL, s.client.URL), s.client.Domain
	s.mux.Handle(api.Prefix+"/", api.New(s.api))
	return nil
}
