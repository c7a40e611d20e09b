package server

import (
	"context"
	"fmt"

	"torpor/internal/archive"
	"torpor/internal/sandbox"
)

// ArchiveConfig holds the flags of the archive.
type ArchiveConfig struct{ Archive archive.Config }

type archiveParts struct {
	// archive is nil unless the operator gave one.
	archive *archive.Archive
}

// openArchive comes before all that reads records, since it may add to them.
func (s *server) openArchive(ctx context.Context) error {
	if s.config.Archive.URL == "" {
		binding, err := s.store.ArchiveBinding(ctx)
		if binding.ArchiveID != "" {
			s.log.Warn("this data directory was used with --archive: without it that copy goes stale, and evicted sandboxes cannot wake")
		}
		return err
	}
	opened, err := archive.Open(ctx, archive.Options{
		Config: s.config.Archive, Data: s.data, Store: s.store, Disks: s.host.Disks, Reserve: s.reserve,
		Host: s.manager, Log: s.log, Cluster: s.member,
		AwaitVolumes: func(ctx context.Context, mounts []sandbox.Mount) error {
			return s.api.Volumes.AwaitUploads(ctx, mounts)
		},
		FlushVolume: func(id string) error { return s.api.Volumes.Flush(id) },
	})
	if err != nil {
		return err
	}
	s.archive, s.manager.Archive, s.api.Archive = opened, opened, opened
	s.api.SyncAll = opened.Sync
	if s.peers != nil {
		s.peers.Sync = opened.Sync
		s.api.SyncAll = func(ctx context.Context) error {
			if err := opened.Sync(ctx); err != nil {
				return err
			}
			return s.peers.SyncOthers(ctx)
		}
	}
	s.onClose(func() error {
		if s.http == nil {
			return nil
		}
		s.log.Info("bringing the archive up to date")
		if err := opened.Sync(context.WithoutCancel(ctx)); err != nil {
			return fmt.Errorf("the sandboxes are saved in %s, but not all are archived: %w", s.data, err)
		}
		return nil
	})
	return nil
}

func (s *server) startArchive(context.Context) error {
	if s.archive != nil {
		s.archive.Start()
		s.onClose(func() error { s.archive.Stop(); return nil })
	}
	return nil
}
