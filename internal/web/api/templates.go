package api

import (
	"cmp"
	"io"
	"net/http"
	"slices"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/template"
	"torpor/internal/template/build"
	"torpor/internal/template/dockerfile"
	"torpor/internal/template/oci"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

const buildLogInterval = 100 * time.Millisecond

// ListTemplates lists the built-in templates and the team's own.
func (s *Server) ListTemplates(w http.ResponseWriter, r *http.Request, params apiv1.ListTemplatesParams) error {
	limit, err := httpx.PageLimit(cmp.Or(params.Limit, httpx.MaxPage))
	if err != nil {
		return err
	}
	page, next, err := s.Templates.List(r.Context(), limit, params.Cursor)
	return respond(w, http.StatusOK, apiv1.TemplateList{Templates: httpx.Map(page, templateView), NextCursor: next}, err)
}

// ExportTemplate streams a template as an OCI archive.
func (s *Server) ExportTemplate(w http.ResponseWriter, r *http.Request, ref string) error {
	begun := false
	err := s.Templates.Export(r.Context(), ref, func() io.Writer {
		begun = true
		w.Header().Set("Content-Type", "application/x-tar")
		_ = http.NewResponseController(w).Flush() // The first blob comes only once all the files have been read.
		return w
	})
	if err == nil || !begun {
		return err
	}
	if r.Context().Err() == nil {
		s.Log.Warn("a template's export broke off", "error", err)
	}
	breakOff(w)
	return nil
}

// GetTemplate describes a template.
func (s *Server) GetTemplate(w http.ResponseWriter, r *http.Request, ref string) error {
	t, err := s.Templates.Get(r.Context(), ref)
	return respond(w, http.StatusOK, templateView(t), err)
}

// DeleteTemplate deletes a template or one of its tags.
func (s *Server) DeleteTemplate(w http.ResponseWriter, r *http.Request, ref string) error {
	return httpx.NoContent(w, s.Templates.Delete(r.Context(), ref))
}

// TagTemplate moves tags to a build.
func (s *Server) TagTemplate(w http.ResponseWriter, r *http.Request, ref string) error {
	var body apiv1.TemplateTagRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	_, err := s.Templates.AddTags(r.Context(), ref, body.Tags)
	return httpx.NoContent(w, err)
}

// UploadTemplateFiles takes a build's context or an image.
func (s *Server) UploadTemplateFiles(w http.ResponseWriter, r *http.Request) error {
	id, err := s.Templates.Upload(r.Context(), r.Body)
	httpx.DrainIfRefused(w, r, err)
	return respond(w, http.StatusCreated, apiv1.TemplateUpload{ID: id}, err)
}

// BuildTemplate starts a build.
func (s *Server) BuildTemplate(w http.ResponseWriter, r *http.Request, name string) error {
	var body apiv1.TemplateBuildRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	timeout, err := parseDuration("readyTimeout", body.ReadyTimeout)
	if err != nil {
		return err
	}
	size := body.Resources
	t, b, err := s.Templates.Build(r.Context(),
		template.BuildRequest{
			Name: name, Tags: body.Tags,
			Resources: sandbox.Resources{CPUs: size.CPUs, MemoryBytes: size.MemoryBytes, DiskBytes: size.DiskBytes, Processes: size.Processes},
		},
		template.Source{
			From: body.From, ImageUpload: body.ImageUpload, Dockerfile: body.Dockerfile, ContextUpload: body.ContextUpload, Sandbox: body.FromSandbox,
			Options: dockerfile.Options{Args: body.BuildArgs, Target: body.Target, Secrets: body.Secrets},
		},
		template.Spec{
			SkipCache: body.NoCache, Start: body.Start, Ready: body.Ready, StartImage: body.StartImage, ReadyTimeout: timeout,
			Credentials: httpx.Map(body.Credentials, func(c apiv1.RegistryCredential) oci.Credential {
				return oci.Credential{Registry: c.Registry, Username: c.Username, Password: c.Password, IdentityToken: c.IdentityToken}
			}),
		})
	return respond(w, http.StatusAccepted, buildView(t, b), err)
}

// GetTemplateBuild describes a build.
func (s *Server) GetTemplateBuild(w http.ResponseWriter, r *http.Request, ref, buildID string) error {
	t, b, err := s.Templates.GetBuild(r.Context(), ref, buildID)
	return respond(w, http.StatusOK, buildView(t, b), err)
}

// CancelTemplateBuild fails a build that has not ended.
func (s *Server) CancelTemplateBuild(w http.ResponseWriter, r *http.Request, ref, buildID string) error {
	return httpx.NoContent(w, s.Templates.CancelBuild(r.Context(), ref, buildID))
}

// FollowTemplateBuild streams a build's log until the build ends.
func (s *Server) FollowTemplateBuild(w http.ResponseWriter, r *http.Request, ref, buildID string, params apiv1.FollowTemplateBuildParams) error {
	offset := params.Offset
	b, lines, err := s.Templates.BuildLog(r.Context(), ref, buildID, offset, httpx.MaxPage)
	if err != nil {
		return err
	}
	stream := &lineStream{w: w}
	defer stream.keepAlive()()
	for err = stream.start(); err == nil; b, lines, err = s.Templates.BuildLog(r.Context(), ref, buildID, offset, httpx.MaxPage) {
		for _, line := range lines {
			if stream.send(apiv1.TemplateLogLine{Time: line.Time, Level: line.Level, Message: line.Message}) != nil {
				return nil
			}
		}
		offset += len(lines)
		if len(lines) == httpx.MaxPage {
			continue
		}
		if b.Status.Final() {
			return nil
		}
		wait.For(r.Context(), buildLogInterval) // If the request has ended, the next read fails.
	}
	// If the template was deleted the stream ends normally, and the client finds out when it asks for the build's
	// result.
	if sandbox.KindOf(err) != sandbox.NotFound {
		breakOff(w)
	}
	return nil
}

func templateView(t template.Template) apiv1.Template {
	view := apiv1.Template{
		ID: t.ID, Name: t.Name, Team: t.Team, BuiltIn: t.BuiltIn(), Public: t.Public, Ready: len(t.Tags) > 0,
		Tags: map[string]string{}, CreatedAt: t.CreatedAt, UpdatedAt: t.UpdatedAt,
		Builds: httpx.Map(t.Builds, func(b template.Build) apiv1.TemplateBuild { return buildView(t, b) }),
	}
	slices.Reverse(view.Builds)
	for name, tag := range t.Tags {
		view.Tags[name] = tag.BuildID
	}
	return view
}

func buildView(t template.Template, b template.Build) apiv1.TemplateBuild {
	view := apiv1.TemplateBuild{
		ID: b.ID, TemplateID: t.ID, Status: string(b.Status), Error: b.Error, CreatedAt: b.CreatedAt, FinishedAt: b.FinishedAt,
		SizeBytes: b.Bytes, Resources: resourcesView(b.Resources), User: b.Image.User, Workdir: b.Image.Workdir,
		Start: b.Start, Ready: b.Ready, SavedRunning: b.SnapshotID != "",
		Entrypoint: b.Config.Entrypoint, Cmd: b.Config.Cmd, Healthcheck: build.State{Config: b.Config}.Healthcheck(),
	}
	if b.Status != template.Ready {
		view.Step = b.StepText
	}
	return view
}
