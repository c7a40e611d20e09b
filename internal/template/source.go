package template

import (
	"cmp"
	"context"
	"strings"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/template/build"
	"torpor/internal/template/dockerfile"
	"torpor/internal/template/oci"
)

const (
	maxCommandBytes = 16 * units.KiB
	maxReadyTimeout = time.Hour
)

// Spec says what a build does.
type Spec struct {
	// Plan gives the files. It takes its uploads with UploadDir.
	Plan build.Plan
	// Uploads are the ids of those that Plan reads. They must be there when the build is started.
	Uploads []string
	// SpendUploads deletes them after the build, where they would be kept for another.
	SpendUploads bool
	Credentials  []oci.Credential
	SkipCache    bool
	// Start and Ready replace the commands of the template that this one is built on.
	Start, Ready string
	ReadyTimeout time.Duration
}

// Validate checks all that can be checked before the build.
func (spec Spec) Validate() error {
	for _, command := range []string{spec.Start, spec.Ready} {
		if int64(len(command)) > maxCommandBytes || strings.ContainsRune(command, 0) {
			return sandbox.Errorf(sandbox.Invalid, "a start or ready command must be text of at most %s: put a longer one in a script",
				units.FormatSize(maxCommandBytes))
		}
	}
	if spec.ReadyTimeout < 0 || spec.ReadyTimeout > maxReadyTimeout {
		return sandbox.Errorf(sandbox.Invalid, "the ready timeout must be at most %s", units.FormatDuration(maxReadyTimeout))
	}
	return nil
}

// Source is where a template's files come from. Exactly one of the first three fields is set.
type Source struct {
	// From names a template, or an image in a registry.
	From string
	// ImageUpload is the id of an upload that holds an OCI layout or a `docker save` file.
	ImageUpload string
	Dockerfile  string

	// ContextUpload is the id of the upload that the Dockerfile copies from.
	ContextUpload string
	Options       dockerfile.Options
}

// Build checks a source, and then announces and starts its build. It fills in the spec's plan.
func (s *Service) Build(ctx context.Context, request BuildRequest, source Source, spec Spec) (Template, Build, error) {
	team := sandbox.ActorOf(ctx).Team
	upload := cmp.Or(source.ImageUpload, source.ContextUpload)
	if upload != "" {
		spec.Uploads, spec.SpendUploads = []string{upload}, true
	}
	_, holder, _ := strings.Cut(upload, holderMark)
	if err := s.goTo(ctx, team, holder); err != nil {
		return Template{}, Build{}, err
	}
	release, err := s.pinUploads(team, spec)
	if err != nil {
		return Template{}, Build{}, err
	}
	defer release()
	if spec.Plan, err = s.plan(ctx, source); err != nil {
		return Template{}, Build{}, err
	}
	if err := spec.Validate(); err != nil {
		return Template{}, Build{}, err
	}
	t, b, err := s.announce(ctx, request, s.options.Cluster.ID())
	if err != nil {
		return Template{}, Build{}, err
	}
	return t, b, s.StartBuild(ctx, t.ID, b.ID, spec)
}

func (s *Service) plan(ctx context.Context, source Source) (build.Plan, error) {
	given := 0
	for _, field := range []string{source.From, source.ImageUpload, source.Dockerfile} {
		if field != "" {
			given++
		}
	}
	switch {
	case given != 1:
		return nil, sandbox.Errorf(sandbox.Invalid, "a build needs exactly one of from, imageUpload and dockerfile")
	case source.Dockerfile != "":
		return s.dockerfilePlan(ctx, source)
	case source.ContextUpload != "" || len(source.Options.Args) > 0 || source.Options.Target != "":
		return nil, sandbox.Errorf(sandbox.Invalid, "a context, build arguments and a target need a Dockerfile")
	case source.ImageUpload != "":
		dir := s.UploadDir(ctx, source.ImageUpload)
		return func(ctx context.Context, builder *build.Builder) (build.State, error) {
			builder.Log.Step(build.FirstStep, "Import the image")
			return builder.FromFiles(ctx, dir)
		}, nil
	}
	if _, err := s.Get(ctx, source.From); err != nil {
		if _, err := oci.RegistryOf(source.From); err != nil {
			return nil, err
		}
	}
	return func(ctx context.Context, builder *build.Builder) (build.State, error) {
		builder.Log.Step(build.FirstStep, "FROM "+source.From)
		return builder.From(ctx, source.From)
	}, nil
}

func (s *Service) dockerfilePlan(ctx context.Context, source Source) (build.Plan, error) {
	file, err := dockerfile.Parse(source.Dockerfile, source.Options)
	if err != nil {
		return nil, err
	}
	if source.ContextUpload == "" && file.UsesContext() {
		return nil, sandbox.Errorf(sandbox.Invalid, "the Dockerfile copies files, so the build needs a contextUpload")
	}
	return file.Plan(s.UploadDir(ctx, source.ContextUpload)), nil
}
