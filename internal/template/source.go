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
	// StartImage takes them from the image's ENTRYPOINT, CMD and HEALTHCHECK instead, unless Ready is set.
	StartImage   bool
	ReadyTimeout time.Duration

	// release, if set, lets go of what Plan reads.
	release func()
}

func (spec Spec) releaseSource() {
	if spec.release != nil {
		spec.release()
	}
}

// Validate checks all that can be checked before the build.
func (spec Spec) Validate() error {
	for _, command := range []string{spec.Start, spec.Ready} {
		if int64(len(command)) > maxCommandBytes || strings.ContainsRune(command, 0) {
			return sandbox.Errorf(sandbox.Invalid, "a start or ready command must be text of at most %s: put a longer one in a script",
				units.FormatSize(maxCommandBytes))
		}
	}
	if spec.StartImage && spec.Start != "" {
		return sandbox.Errorf(sandbox.Invalid, "give either a start command or --start-image")
	}
	if spec.ReadyTimeout < 0 || spec.ReadyTimeout > maxReadyTimeout {
		return sandbox.Errorf(sandbox.Invalid, "the ready timeout must be at most %s", units.FormatDuration(maxReadyTimeout))
	}
	return nil
}

// Source is where a template's files come from. Exactly one of the first four fields is set.
type Source struct {
	// From names a template, or an image in a registry.
	From string
	// ImageUpload is the id of an upload that holds an OCI layout or a `docker save` file.
	ImageUpload string
	Dockerfile  string
	// Sandbox names one whose files are taken as they are now.
	Sandbox string

	// ContextUpload is the id of the upload that the Dockerfile copies from.
	ContextUpload string
	Options       dockerfile.Options
}

func (source Source) validate() error {
	given := 0
	for _, field := range []string{source.From, source.ImageUpload, source.Dockerfile, source.Sandbox} {
		if field != "" {
			given++
		}
	}
	options := source.Options
	if given != 1 {
		return sandbox.Errorf(sandbox.Invalid, "a build needs exactly one of from, imageUpload, dockerfile and fromSandbox")
	}
	if source.Dockerfile == "" && (source.ContextUpload != "" || len(options.Args)+len(options.Secrets) > 0 || options.Target != "") {
		return sandbox.Errorf(sandbox.Invalid, "a context, build arguments, secrets and a target need a Dockerfile")
	}
	for id, contents := range options.Secrets {
		if int64(len(contents)) > dockerfile.MaxSecretBytes {
			return sandbox.Errorf(sandbox.TooLarge, "the secret %.100q is larger than %s", id, units.FormatSize(dockerfile.MaxSecretBytes))
		}
	}
	return nil
}

// Build checks a source, and then announces and starts its build. It fills in the spec's plan.
func (s *Service) Build(ctx context.Context, request BuildRequest, source Source, spec Spec) (t Template, b Build, err error) {
	team := sandbox.ActorOf(ctx).Team
	if err := cmp.Or(source.validate(), spec.Validate(), validateName(parseReference(request.Name), team)); err != nil {
		return t, b, err
	}
	if source.Sandbox != "" {
		if spec.Plan, spec.release, err = s.planFromSandbox(ctx, source.Sandbox); err != nil {
			return t, b, err
		}
		if t, b, err = s.announceAndStart(ctx, request, spec); err != nil {
			spec.release()
		}
		return t, b, err
	}
	upload := cmp.Or(source.ImageUpload, source.ContextUpload)
	if upload != "" {
		spec.Uploads, spec.SpendUploads = []string{upload}, true
	}
	_, holder, _ := strings.Cut(upload, holderMark)
	if err := s.goTo(ctx, team, holder); err != nil {
		return t, b, err
	}
	release, err := s.pinUploads(team, spec)
	if err != nil {
		return t, b, err
	}
	defer release()
	if spec.Plan, err = s.plan(ctx, source); err != nil {
		return t, b, err
	}
	return s.announceAndStart(ctx, request, spec)
}

func (s *Service) announceAndStart(ctx context.Context, request BuildRequest, spec Spec) (Template, Build, error) {
	t, b, err := s.announce(ctx, request, s.options.Cluster.ID())
	if err != nil {
		return Template{}, Build{}, err
	}
	return t, b, s.StartBuild(ctx, t.ID, b.ID, spec)
}

func (s *Service) plan(ctx context.Context, source Source) (build.Plan, error) {
	switch {
	case source.Dockerfile != "":
		return s.dockerfilePlan(ctx, source)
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
	source.Options.ContextDir = s.UploadDir(ctx, source.ContextUpload)
	file, err := dockerfile.Parse(source.Dockerfile, source.Options)
	if err != nil {
		return nil, err
	}
	if source.ContextUpload == "" && file.UsesContext() {
		return nil, sandbox.Errorf(sandbox.Invalid, "the Dockerfile copies files, so the build needs a contextUpload")
	}
	return file.Plan, nil
}
