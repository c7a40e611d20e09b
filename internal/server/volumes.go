package server

import (
	"context"

	"torpor/internal/volume"
)

func (s *server) openVolumes(ctx context.Context) error {
	deleted := func(context.Context, string) {}
	if s.archive != nil {
		deleted = s.archive.Deleted
	}
	volumes, err := volume.Open(ctx, volume.Options{
		Store: s.store, Disks: s.host.Disks, Reserve: s.reserve, Dir: s.data, Log: s.log,
		HoldStorage: s.api.Quotas.HoldStorage, Deleted: deleted, Archive: s.config.Archive.URL, Leads: s.workers.Leads,
	})
	if err != nil {
		return err
	}
	s.onClose(volumes.Close)
	s.manager.Volumes, s.api.Volumes, s.e2b.Volumes = volumes, volumes, volumes
	return nil
}
