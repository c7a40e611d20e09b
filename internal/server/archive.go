package server

import (
	"context"
	"fmt"

	"torpor/internal/archive"
	"torpor/internal/archive/replicate"
	"torpor/internal/template"
)

// ArchiveConfig holds the flags of the archive.
type ArchiveConfig struct{ Archive archive.Config }

type archiveParts struct {
	// archive is nil unless the operator gave one.
	archive *wholeArchive
}

// wholeArchive joins the two halves, for as long as lifecycle.Archiver has Publish.
type wholeArchive struct {
	*archive.Vault
	*replicate.Replicator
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
		Log: s.log, Cluster: s.member, ReadTemplate: template.References,
	})
	if err != nil {
		return err
	}
	s.archive = &wholeArchive{Vault: opened}
	s.manager.Archive = s.archive
	// The last copy is registered here so that it runs after the volumes have been unmounted.
	s.onClose(func() error {
		if s.http == nil {
			return nil
		}
		s.log.Info("bringing the archive up to date")
		if err := s.archive.Sync(context.WithoutCancel(ctx)); err != nil {
			return fmt.Errorf("the sandboxes are saved in %s, but not all are archived: %w", s.data, err)
		}
		return nil
	})
	return nil
}

// newReplicator comes after the manager and the volumes, which it calls.
func (s *server) newReplicator(context.Context) error {
	if s.archive == nil {
		return nil
	}
	replicator := replicate.New(s.archive.Vault, s.manager, s.api.Volumes)
	s.archive.Replicator, s.api.Archive = replicator, replicator
	s.api.SyncAll = replicator.Sync
	if s.peers != nil {
		s.api.SyncAll = func(ctx context.Context) error {
			if err := replicator.Sync(ctx); err != nil {
				return err
			}
			return s.peers.SyncOthers(ctx)
		}
	}
	return nil
}

func (s *server) startArchive(context.Context) error {
	if s.archive != nil {
		s.archive.Start()
		s.onClose(func() error { s.archive.Stop(); return nil })
	}
	return nil
}
