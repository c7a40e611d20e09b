package server

import (
	"context"
	"errors"
	"fmt"

	"torpor/internal/archive"
	"torpor/internal/archive/replicate"
	"torpor/internal/lifecycle"
	"torpor/internal/template"
)

// ArchiveConfig holds the flags of the archive.
type ArchiveConfig struct{ Archive archive.Config }

// archive is what lifecycle and the volumes call.
func (s *server) archive() lifecycle.Archive {
	if s.vault == nil {
		return lifecycle.NoArchive{Disk: s.reserve}
	}
	return s.vault
}

// openArchive comes before all that reads records, since it may add to them.
func (s *server) openArchive(ctx context.Context) (err error) {
	if s.config.Archive.URL == "" {
		binding, err := s.store.ArchiveBinding(ctx)
		if binding.ArchiveID != "" {
			s.log.Warn("this data directory was used with --archive: without it that copy goes stale, and evicted sandboxes cannot wake")
		}
		return errors.Join(err, s.disks.TrimBaselines(0))
	}
	s.vault, err = archive.Open(ctx, archive.Options{
		Config: s.config.Archive, Data: s.data, Store: s.store, Disks: s.disks, Reserve: s.reserve,
		Log: s.log, Cluster: s.member, ReadTemplate: template.References,
	})
	if err != nil {
		return err
	}
	// The last copy is registered here so that it runs after the volumes have been unmounted.
	s.onClose(func() error {
		if s.http == nil {
			return nil
		}
		s.log.Info("bringing the archive up to date")
		if err := s.replicator.Sync(context.WithoutCancel(ctx)); err != nil {
			return fmt.Errorf("the sandboxes are saved in %s, but not all are archived: %w", s.data, err)
		}
		return nil
	})
	return nil
}

func (s *server) newReplicator(context.Context) error {
	if s.vault != nil {
		s.replicator = replicate.New(s.vault, s.manager.Capturer(), s.volumes)
	}
	return nil
}

func (s *server) startArchive(context.Context) error {
	if s.replicator != nil {
		s.replicator.Start()
		s.onClose(func() error { s.replicator.Stop(); return nil })
	}
	return nil
}

// syncAll brings the archive up to date with what every worker has.
func (s *server) syncAll(ctx context.Context) error {
	if err := s.replicator.Sync(ctx); err != nil || s.peers == nil {
		return err
	}
	return s.peers.SyncOthers(ctx)
}
