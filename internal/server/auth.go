package server

import (
	"context"

	"torpor/internal/host/datadir"
	"torpor/internal/meter"
	"torpor/internal/team/auth"
	"torpor/internal/team/quota"
	"torpor/internal/volume"
)

func (s *server) openKeys(ctx context.Context) (err error) {
	if s.keys, err = auth.Open(ctx, s.store); err != nil {
		return err
	}
	if s.member != nil {
		return s.shareKeys(ctx)
	}
	earlier, _ := datadir.ReadClient(string(s.data)) // Without one, a new key is made.
	if s.client.APIKey, err = s.keys.EnsureOperator(ctx, earlier.APIKey); err != nil || s.client.APIKey == earlier.APIKey {
		return err
	}
	return s.data.WriteClient(s.client)
}

// shareKeys is the rest of openKeys for a worker.
func (s *server) shareKeys(ctx context.Context) error {
	if err := s.keys.RegisterOperator(ctx, s.config.OperatorKey); err != nil {
		return err
	}
	s.client.APIKey = s.config.OperatorKey
	s.runUntilClose(ctx, s.keys.Follow)
	return s.data.WriteClient(s.client)
}

func (s *server) openQuotas(ctx context.Context) (err error) {
	s.quotas, err = quota.New(ctx, s.store, s.keys.Quota,
		func(ctx context.Context, team string) (int64, error) {
			return meter.StoredBytes(ctx, s.store, s.disks.Allocated, team)
		},
		func(ctx context.Context, team string) (int64, error) {
			return volume.StoredBytes(ctx, s.store, s.disks, team)
		},
		s.store.TemplateBytes)
	return err
}
