package server

import (
	"cmp"
	"context"
	"sync"

	"torpor/internal/host/datadir"
	"torpor/internal/meter"
	"torpor/internal/relay"
	"torpor/internal/team/auth"
	"torpor/internal/team/quota"
	"torpor/internal/template"
	"torpor/internal/thread"
	"torpor/internal/volume"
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
func (s *server) openAPI(ctx context.Context) (err error) {
	s.api.Sandboxes, s.api.Relay = s.manager, relay.New(s.manager)
	s.api.Threads = thread.New(s.store, s.manager, s.api.Relay, s.log)
	s.onClose(func() error { s.api.Threads.Close(); return nil })
	disks := s.host.Disks
	s.api.Quotas, err = quota.New(ctx, s.store, s.keys.Quota,
		func(ctx context.Context, team string) (int64, error) {
			return meter.StoredBytes(ctx, s.store, disks.Allocated, team)
		},
		func(ctx context.Context, team string) (int64, error) {
			return volume.StoredBytes(ctx, s.store, disks, team)
		},
		func(ctx context.Context, team string) (int64, error) { return template.StoredBytes(ctx, s.store, team) })
	s.manager.Admit, s.manager.HoldStorage = s.api.Quotas.Admit, s.api.Quotas.HoldStorage
	return err
}

func (s *server) routeAPI(context.Context) error {
	s.api.Log, s.api.Keys, s.api.URL, s.api.Domain = s.log, s.keys, cmp.Or(s.config.URL, s.client.URL), s.client.Domain
	s.mux.Handle(api.Prefix+"/", api.New(s.api))
	return nil
}
