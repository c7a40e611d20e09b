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
func (s *Server) PauseSandbox(w http.ResponseWriter, r *http.Request, ref string) error {
	if err := readJSON(r, &struct{}{}); err != nil {
		return err
	}
	sb, _, err := s.Sandboxes.Pause(r.Context(), ref, lifecycle.PauseOptions{})
	return s.respondSandbox(w, sb, err)
}

// HibernateSandbox saves a sandbox to disk.
func (s *Server) HibernateSandbox(w http.ResponseWriter, r *http.Request, ref string) error {
	var body apiv1.HibernateRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	sb, err := s.Sandboxes.Hibernate(r.Context(), ref, lifecycle.HibernateOptions{FilesOnly: body.FilesOnly})
	return s.respondSandbox(w, sb, err)
}

// ResumeSandbox wakes a sandbox.
func (s *Server) ResumeSandbox(w http.ResponseWriter, r *http.Request, ref string) error {
	if err := readJSON(r, &struct{}{}); err != nil {
		return err
	}
	sb, _, err := s.Sandboxes.Resume(r.Context(), ref, lifecycle.ResumeOptions{})
	return s.respondSandbox(w, sb, err)
}

// RebootSandbox boots a sandbox from its disk.
func (s *Server) RebootSandbox(w http.ResponseWriter, r *http.Request, ref string) error {
	if err := readJSON(r, &struct{}{}); err != nil {
		return err
	}
	sb, err := s.Sandboxes.Reboot(r.Context(), ref)
	return s.respondSandbox(w, sb, err)
}

// RecoverSandbox brings back an expired sandbox.
func (s *Server) RecoverSandbox(w http.ResponseWriter, r *http.Request, ref string) error {
	if err := readJSON(r, &struct{}{}); err != nil {
		return err
	}
	sb, err := s.Sandboxes.Recover(r.Context(), ref)
	return s.respondSandbox(w, sb, err)
}

// ExtendSandbox adds to a sandbox's max runtime.
func (s *Server) ExtendSandbox(w http.ResponseWriter, r *http.Request, ref string) error {
	var body apiv1.ExtendRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	return s.changeClock(w, r, ref, "by", body.By, s.Sandboxes.Extend)
}

// KeepSandboxAwake holds off idle sleep.
func (s *Server) KeepSandboxAwake(w http.ResponseWriter, r *http.Request, ref string) error {
	var body apiv1.KeepAwakeRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	return s.changeClock(w, r, ref, "for", body.For, s.Sandboxes.KeepAwake)
}

type clockChange func(ctx context.Context, ref string, d time.Duration) (sandbox.Sandbox, error)

func (s *Server) changeClock(w http.ResponseWriter, r *http.Request, ref, field, text string, change clockChange) error {
	d, err := units.ParseDuration(text)
	if err != nil {
		return sandbox.Errorf(sandbox.Invalid, "%s: %v", field, err)
	}
	sb, err := change(r.Context(), ref, d)
	return s.respondSandbox(w, sb, err)
}
