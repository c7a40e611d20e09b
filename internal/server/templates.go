package server

import (
	"context"

	"torpor/internal/template"
)

// TemplateConfig holds the flags of templates.
type TemplateConfig struct {
	TemplateCache, DefaultTemplate string
	// TemplateMaxBytes limits what one build may unpack. Zero means the default.
	TemplateMaxBytes int64
	// MaxTemplates limits each team. Zero means the default.
	MaxTemplates int
}

func (s *server) openTemplates(ctx context.Context) (err error) {
	var archive template.Archive
	if s.vault != nil {
		archive = s.vault
	}
	s.templates, err = template.Open(ctx, template.Options{
		Dir: s.data, Store: s.store, Log: s.log, Reserve: s.reserve, Cache: s.config.TemplateCache, MaxBytes: s.config.TemplateMaxBytes,
		Reachable: s.reach.Allows, Outbound: s.proxies.Outbound, CheckStorage: s.quotas.CheckStorage, Cluster: s.workers, Archive: archive,
		MaxTemplates: s.config.MaxTemplates, EvictBelow: s.config.Archive.EvictBelow,
		Default: s.config.DefaultTemplate,
	})
	return err
}

func (s *server) startTemplates(ctx context.Context) error {
	s.onClose(s.templates.Close)
	s.templates.Attach(s.manager, s.replicator.Publish)
	return s.templates.EnsureDefault(ctx, s.config.Output)
}
