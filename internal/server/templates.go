package server

import (
	"context"

	"torpor/internal/template"
)

// TemplateConfig holds the flags of templates.
type TemplateConfig struct {
	TemplateCache string
}

type templateParts struct {
	templates *template.Service
}

func (s *server) openTemplates(ctx context.Context) (err error) {
	s.templates, err = template.Open(ctx, template.Options{Dir: s.data, Store: s.store, Log: s.log, Cache: s.config.TemplateCache})
	s.manager.Templates = s.templates
	return err
}

func (s *server) startTemplates(ctx context.Context) error {
	s.onClose(func() error { s.templates.Close(); return nil })
	return s.templates.EnsureBase(ctx, s.config.Output)
}
