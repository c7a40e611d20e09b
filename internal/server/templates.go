package server

import (
	"context"

	"torpor/internal/host/network"
	"torpor/internal/template"
)

// TemplateConfig holds the flags of templates.
type TemplateConfig struct {
	TemplateCache string
	// TemplateMaxBytes limits what one build may unpack. Zero means the default.
	TemplateMaxBytes int64
}

type templateParts struct {
	templates *template.Service
}

func (s *server) openTemplates(ctx context.Context) error {
	reach, err := network.NewReach(s.config.AllowPrivate)
	if err != nil {
		return err
	}
	s.templates, err = template.Open(ctx, template.Options{
		Dir: s.data, Store: s.store, Log: s.log, Reserve: s.reserve, Cache: s.config.TemplateCache, MaxBytes: s.config.TemplateMaxBytes,
		Reachable: reach.Allows, CheckStorage: s.api.Quotas.CheckStorage, Cluster: s.workers, Archive: s.archive,
	})
	s.manager.Templates, s.api.Templates, s.e2b.Templates = s.templates, s.templates, s.templates
	return err
}

func (s *server) startTemplates(ctx context.Context) error {
	s.onClose(s.templates.Close)
	s.templates.Attach(s.manager, func(ctx context.Context, id string) error { return s.archive.Publish(ctx, id) })
	return s.templates.EnsureBase(ctx, s.config.Output)
}
