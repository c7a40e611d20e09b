package api

import (
	"context"
	"net/http"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/lifecycle"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

// PauseSandbox freezes a sandbox.
func (s *Server) PauseSandbox(w http.ResponseWriter, r *http.Request, ref string) {
	if s.readJSON(w, r, &struct{}{}) {
		sb, _, err := s.Sandboxes.Pause(r.Context(), ref, lifecycle.PauseOptions{})
		s.respondSandbox(w, r, sb, err)
	}
}

// HibernateSandbox saves a sandbox to disk.
func (s *Server) HibernateSandbox(w http.ResponseWriter, r *http.Request, ref string) {
	var body apiv1.HibernateRequest
	if s.readJSON(w, r, &body) {
		sb, err := s.Sandboxes.Hibernate(r.Context(), ref, lifecycle.HibernateOptions{FilesOnly: body.FilesOnly})
		s.respondSandbox(w, r, sb, err)
	}
}

// ResumeSandbox wakes a sandbox.
func (s *Server) ResumeSandbox(w http.ResponseWriter, r *http.Request, ref string) {
	if s.readJSON(w, r, &struct{}{}) {
		sb, _, err := s.Sandboxes.Resume(r.Context(), ref, lifecycle.ResumeOptions{})
		s.respondSandbox(w, r, sb, err)
	}
}

// RebootSandbox boots a sandbox from its disk.
func (s *Server) RebootSandbox(w http.ResponseWriter, r *http.Request, ref string) {
	if s.readJSON(w, r, &struct{}{}) {
		sb, err := s.Sandboxes.Reboot(r.Context(), ref)
		s.respondSandbox(w, r, sb, err)
	}
}

// RecoverSandbox brings back an expired sandbox.
func (s *Server) RecoverSandbox(w http.ResponseWriter, r *http.Request, ref string) {
	if s.readJSON(w, r, &struct{}{}) {
		sb, err := s.Sandboxes.Recover(r.Context(), ref)
		s.respondSandbox(w, r, sb, err)
	}
}

// ExtendSandbox adds to a sandbox's max runtime.
func (s *Server) ExtendSandbox(w http.ResponseWriter, r *http.Request, ref string) {
	var body apiv1.ExtendRequest
	if s.readJSON(w, r, &body) {
		s.changeClock(w, r, ref, "by", body.By, s.Sandboxes.Extend)
	}
}

// KeepSandboxAwake holds off idle sleep.
func (s *Server) KeepSandboxAwake(w http.ResponseWriter, r *http.Request, ref string) {
	var body apiv1.KeepAwakeRequest
	if s.readJSON(w, r, &body) {
		s.changeClock(w, r, ref, "for", body.For, s.Sandboxes.KeepAwake)
	}
}

type clockChange func(ctx context.Context, ref string, d time.Duration) (sandbox.Sandbox, error)

func (s *Server) changeClock(w http.ResponseWriter, r *http.Request, ref, field, text string, change clockChange) {
	d, err := units.ParseDuration(text)
	if err != nil {
		s.fail(w, r, sandbox.Errorf(sandbox.Invalid, "%s: %v", field, err))
		return
	}
	sb, err := change(r.Context(), ref, d)
	s.respondSandbox(w, r, sb, err)
}
