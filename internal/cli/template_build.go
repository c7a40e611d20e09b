package cli

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"torpor/internal/base/units"
	"torpor/internal/template"
	"torpor/internal/template/build"
	"torpor/internal/template/dockerfile"
	"torpor/internal/web/apiv1"
)

const cancelTimeout = 30 * time.Second

func (a *app) templateBuild() *cobra.Command {
	var request apiv1.TemplateBuildRequest
	var from, file string
	var secrets []string
	var detach bool
	cmd := &cobra.Command{
		Use:   "build NAME[:TAG] (--from IMAGE | --from-sandbox SANDBOX | [-f Dockerfile] DIR)",
		Short: "Build a template from an image, a sandbox or a Dockerfile, and print its name",
		Long: `Build a template from an image, a sandbox or a Dockerfile, and print its name. The log goes to standard error.
An earlier build stays in use until this one has succeeded. Ctrl-C cancels it.

IMAGE is a template, an image in a registry, or the path of an OCI layout or a "docker save" file
("-" reads one from standard input). Registries are signed in to as "docker login" left them.

With --start or --start-image, the template is saved with its processes running, once --ready succeeds.`,
		Example: `  torpor template build python --from python:3.13
  torpor template build app --from ./app.tar
  torpor template build cache --from redis:8 --start-image
  torpor template build tuned --from-sandbox demo
  torpor template build web -f Dockerfile . --start 'npm run dev' --ready 'curl -fs localhost:3000'`,
		Args: wantArgs("NAME", "[DIR]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			var err error
			if request.Secrets, err = readSecrets(secrets); err != nil {
				return err
			}
			// An image's ONBUILD may want the context, and a detached build cannot ask for it later.
			source := templateSource{from: from, file: file, dirs: args[1:], alwaysSendContext: detach}
			start := func() (apiv1.TemplateBuild, error) {
				if err := a.addSource(ctx, &request, source); err != nil {
					return apiv1.TemplateBuild{}, err
				}
				// A signal does not interrupt this request, since the build's id is needed in order to cancel it.
				b, err := apiv1.Decode[apiv1.TemplateBuild](a.api.BuildTemplate(context.WithoutCancel(ctx), args[0], request))
				if err != nil || detach {
					return b, err
				}
				return a.awaitBuild(ctx, stop, b)
			}
			b, err := start()
			if request.Dockerfile != "" && request.ContextUpload == "" && strings.HasSuffix(b.Error, dockerfile.ErrNoContext.Error()) {
				a.notef("The image's ONBUILD instructions copy files, so the build starts again with its context.")
				source.alwaysSendContext = true
				b, err = start()
			}
			if a.json && b.Status == string(template.Failed) {
				err = errors.Join(err, a.printJSON(b, "  "))
			}
			if err != nil {
				return err
			}
			return a.printLine(b, strings.ToLower(args[0]))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&from, "from", "", "start from this `IMAGE`")
	flags.StringVar(&request.FromSandbox, "from-sandbox", "", "take the files of this `SANDBOX` as they are now")
	flags.StringVarP(&file, "file", "f", "", "the Dockerfile's `PATH`, or - for standard input (default DIR/Dockerfile)")
	flags.Var(variablesFlag{&request.BuildArgs}, "build-arg", "give a value to an ARG (repeatable)")
	flags.StringArrayVar(&secrets, "secret", nil, "a secret for RUN --mount, as `id=ID,src=PATH` or id=ID,env=NAME (repeatable)")
	flags.StringVar(&request.Target, "target", "", "build this `STAGE` (default the last)")
	flags.BoolVar(&request.NoCache, "no-cache", false, "run every step again")
	flags.StringVar(&request.Start, "start", "", "a shell `LINE` that starts the template's processes")
	flags.BoolVar(&request.StartImage, "start-image", false, "start the image's ENTRYPOINT and CMD, and wait for its HEALTHCHECK")
	flags.StringVar(&request.Ready, "ready", "", "a shell `LINE` that succeeds once they are ready")
	flags.Var(durationFlag{&request.ReadyTimeout}, "ready-timeout",
		withDefault("how long to wait for that", units.FormatDuration(build.DefaultReadyTimeout)))
	flags.StringArrayVar(&request.Tags, "tag", nil, "give the build this `TAG` (repeatable; default \"default\")")
	flags.Var(countFlag{&request.Resources.CPUs}, "cpus", "how many CPUs the build has, and its sandboxes by default")
	flags.Var(sizeFlag{&request.Resources.MemoryBytes}, "memory", "the same for memory")
	flags.Var(sizeFlag{&request.Resources.DiskBytes}, "disk", "the same for what one step or sandbox may write")
	flags.BoolVarP(&detach, "detach", "d", false, "return at once, and leave the build running")
	refuseEmpty(cmd, "from-sandbox", "secret")
	return cmd
}

func (a *app) buildLog(ctx context.Context, b apiv1.TemplateBuild) iter.Seq2[apiv1.TemplateLogLine, error] {
	return apiv1.Lines[apiv1.TemplateLogLine](a.api.FollowTemplateBuild(ctx, b.TemplateID, b.ID, &apiv1.FollowTemplateBuildParams{}))
}

func logText(line apiv1.TemplateLogLine) string {
	text := harmless(strings.ReplaceAll(line.Message, "\t", "    "))
	if line.Level == build.LevelWarn {
		return "Warning: " + text
	}
	return text
}

// awaitBuild shows a build's log and returns its result. If ctx ends it cancels the build, after
// calling stopSignals so that a second Ctrl-C ends the program.
func (a *app) awaitBuild(ctx context.Context, stopSignals func(), b apiv1.TemplateBuild) (apiv1.TemplateBuild, error) {
	for line, err := range a.buildLog(ctx, b) {
		switch {
		case err != nil && ctx.Err() == nil:
			return b, fmt.Errorf("%w\nThe build may go on: see `torpor template inspect %s`", err, b.TemplateID)
		case err == nil && line.Level != build.LevelError: // An error line is returned below instead.
			_, _ = fmt.Fprintln(a.err, logText(line))
		}
	}
	interrupted := ctx.Err() != nil
	if interrupted {
		stopSignals()
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer cancel()
	if interrupted {
		if err := apiv1.Check(a.api.CancelTemplateBuild(ctx, b.TemplateID, b.ID)); err != nil {
			return b, fmt.Errorf("cancel the build: %w", err)
		}
	}
	b, err := apiv1.Decode[apiv1.TemplateBuild](a.api.GetTemplateBuild(ctx, b.TemplateID, b.ID))
	if err != nil || b.Status == string(template.Ready) {
		return b, err
	}
	return b, errors.New(b.Error)
}
