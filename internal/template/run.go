package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"torpor/internal/base/shell"
	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/sandbox"
	"torpor/internal/team/auth"
	"torpor/internal/template/build"
	"torpor/internal/template/oci"
)

// MaxBuildTime ends a build that is stuck.
const MaxBuildTime = 4 * time.Hour

const (
	flushInterval = 200 * time.Millisecond
	// stallTimeout ends a download from which nothing comes.
	stallTimeout = 2 * time.Minute
)

// runningBuild is a build between StartBuild and its end.
type runningBuild struct {
	service  *Service
	template Template
	id       string
	// build belongs to the goroutine that runs it.
	build Build
	spec  Spec
	// trusted builds are the operator's, and may use the server's network and Docker credentials.
	trusted bool

	log    build.Log
	cancel context.CancelCauseFunc
	done   chan struct{}
}

// StartBuild starts a waiting build, which goes on without its caller. Starting it again does
// nothing, since clients repeat a request whose answer they missed.
func (s *Service) StartBuild(ctx context.Context, ref, buildID string, spec Spec) error {
	t, b, err := s.GetBuild(ctx, ref, buildID)
	if err != nil {
		return err
	}
	if err := spec.Validate(); err != nil {
		return err
	}
	s.starting.Lock()
	defer s.starting.Unlock()
	var release func()
	mine := false
	_, err = s.updateBuild(ctx, t.ID, b.ID, func(_ *Template, stored *Build) (err error) {
		mine = stored.waits()
		if !mine {
			return errNoChange
		}
		if release == nil {
			release, err = s.pinUploads(t.Team, spec)
		}
		stored.Started, stored.Worker = true, s.options.Cluster.ID()
		b = *stored
		return err
	})
	if err != nil || !mine {
		if release != nil {
			release()
		}
		spec.releaseSource()
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slots[t.Team] == nil {
		s.slots[t.Team] = make(chan struct{}, MaxRunningBuilds)
	}
	slots := s.slots[t.Team]
	life, cancel := context.WithCancelCause(s.life)
	run := &runningBuild{
		service: s, template: t, id: b.ID, build: b, spec: spec, trusted: auth.IsOperator(sandbox.ActorOf(ctx)),
		cancel: cancel, done: make(chan struct{}),
	}
	s.running[b.ID] = run
	return s.spawn(func() {
		defer close(run.done)
		defer cancel(nil)
		run.run(life, slots)
		spec.releaseSource()
		release()
		if err := s.removeExpiredUploads(); err != nil {
			s.options.Log.Warn("a build's upload was not removed", "build", b.ID, "error", err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.running, b.ID)
		// A collection reads every layer's name, and a template's first build leaves little that cannot wait.
		if t.BuildCount > 1 {
			s.collectSoon()
		}
	})
}

func (r *runningBuild) run(ctx context.Context, slots chan struct{}) {
	s := r.service
	lasting := context.WithoutCancel(ctx)
	stopFlushing := r.keepFlushing(lasting)
	s.background.Go(func() { r.heedRecord(ctx) })
	budget, err := s.newBudget(ctx, r.template.Team)
	builder := &build.Builder{
		Layers: s.layers, Sandboxes: s.sandboxes, Log: &r.log, Budget: budget, Cache: &s.steps,
		Team: r.template.Team, Resources: r.build.Resources, SkipCache: r.spec.SkipCache,
	}
	defer builder.Close()

	if err == nil {
		err = r.makeInTurn(ctx, slots, builder)
	}
	var syncErr error
	r.build.Cache, syncErr = builder.Used()
	r.build.LayerBytes = s.sizes(slices.AppendSeq(slices.Clone(r.build.Image.Layers), maps.Values(r.build.Cache)))
	r.build.Step, r.build.StepText = r.log.Current()
	if err = cmp.Or(err, syncErr); err != nil {
		r.build.fail(sandbox.Explain(s.options.Log.With("template", r.template.Name, "build", r.id), "a build failed", err))
		r.build.Output = r.log.Fail(r.build.Error)
	} else {
		r.log.Notef(build.LevelInfo, "Built %s (%s) in %s.", r.template.Name, units.FormatSize(r.build.Bytes),
			time.Since(r.build.CreatedAt).Round(time.Second/10))
	}
	stopFlushing()
	saveErr := s.outlastOutage(func() error {
		_, saveErr := s.updateBuild(lasting, r.template.ID, r.build.ID, func(t *Template, b *Build) error {
			if b.Status.Final() { // Another worker thought this one gone, failed the build, and may have removed its snapshot.
				return errNoChange
			}
			*b = r.build
			if err == nil {
				t.succeed(r.build)
			}
			return nil
		})
		return saveErr
	})
	if saveErr != nil {
		s.options.Log.Error("a build's result was not saved", "build", r.build.ID, "error", saveErr)
		s.unsaved.Store(r.id, true) // so that clients stop waiting for it
	}
}

// outlastOutage repeats a write for as long as the database is away and the server runs.
func (s *Service) outlastOutage(write func() error) error {
	for {
		if err := write(); sandbox.KindOf(err) != sandbox.Unavailable || !wait.For(s.life, recordPoll) {
			return err
		}
	}
}

// keepFlushing stores the log and the step as they go, so that they outlive a crash.
func (r *runningBuild) keepFlushing(ctx context.Context) (stop func()) {
	s := r.service
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		recorded := ""
		for last := false; !last; {
			select {
			case <-stopping:
				last = true
			case <-time.After(flushInterval):
			}
			var err error
			lines := r.log.Take()
			if step, text := r.log.Current(); text != recorded && !last {
				recorded = text
				_, err = s.updateBuild(ctx, r.template.ID, r.id, func(_ *Template, b *Build) error {
					if b.Status.Final() {
						return errNoChange
					}
					b.Status, b.Step, b.StepText = Building, step, text
					return nil
				})
			}
			if len(lines) > 0 {
				err = errors.Join(err, s.outlastOutage(func() error { return s.options.Store.AppendBuildLog(ctx, r.id, lines) }))
			}
			if err != nil {
				s.options.Log.Warn("a build's progress was not saved", "build", r.id, "error", err)
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

func (r *runningBuild) makeInTurn(ctx context.Context, slots chan struct{}, builder *build.Builder) (err error) {
	if len(slots) == cap(slots) {
		r.log.Notef(build.LevelInfo, "Waiting for one of the team's %d running builds to end.", cap(slots))
	}
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, MaxBuildTime,
		sandbox.Errorf(sandbox.TooLarge, "the build took longer than %s", units.FormatDuration(MaxBuildTime)))
	defer cancel()
	// Builds feed tenants' files to other people's parsers, and must not take the server with them.
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	if err = r.make(ctx, builder); err == nil {
		err = r.service.share(ctx, builder, r.build)
	}
	return cmp.Or(context.Cause(ctx), err)
}

// make carries out the plan, and describes the result in r.build.
func (r *runningBuild) make(ctx context.Context, builder *build.Builder) error {
	r.equip(builder)
	state, err := r.spec.Plan(ctx, builder)
	if err != nil {
		return err
	}
	r.log.Step(build.LastStep, "Finish the template")
	if err := builder.EnsureUser(ctx, &state, build.DefaultUser); err != nil {
		return err
	}
	if err := builder.Check(state); err != nil {
		return err
	}
	b := &r.build
	b.Start, b.Ready = r.spec.Start, r.spec.Ready
	if r.spec.StartImage {
		if state.Start, state.Ready, err = state.ImageCommands(); err != nil {
			return err
		}
	}
	if b.Start == "" {
		b.Start, b.Ready = state.Start, cmp.Or(b.Ready, state.Ready)
	}
	if command := slices.Concat(state.Config.Entrypoint, state.Config.Cmd); b.Start == "" && len(command) > 0 {
		r.log.Notef(build.LevelInfo, "The image's command, %.200s, is kept but not run. `torpor template build --start-image` runs it.", shell.Join(command))
	}
	b.Config, b.Origins = state.Config, map[string]build.Origin{}
	b.Resources = b.Resources.Or(state.Resources)
	b.Image = sandbox.Image{Layers: state.Layers, Env: state.Env, User: state.User, Workdir: state.Workdir, Start: build.StartLine(b.Start)}
	for _, id := range state.Layers {
		size, err := builder.Layers.Size(id)
		if err != nil {
			return err
		}
		b.Bytes += size
		if origin, found := state.Origins[id]; found {
			b.Origins[id] = origin
		}
	}
	if b.Start == "" && b.Ready == "" {
		return nil
	}
	r.log.Step(build.LastStep, "Start "+cmp.Or(b.Start, "the template"))
	snapshot, err := builder.SaveRunning(ctx, state, build.Launch{Start: b.Start, Ready: b.Ready, Timeout: r.spec.ReadyTimeout})
	b.SnapshotID, b.Resources = snapshot.ID, snapshot.Resources.Or(b.Resources)
	return err
}

// registries returns a way to pull images, and what closes it. Only the operator's pulls are trusted
// with the server's network and Docker credentials.
func (s *Service) registries(trusted bool) (_ oci.Registries, closeIdle func()) {
	reachable := s.options.Reachable
	if trusted {
		reachable = nil
	}
	transport := oci.NewTransport(reachable, s.options.Outbound)
	return oci.Registries{Transport: oci.LimitStalls(transport, stallTimeout), HostCredentials: trusted}, transport.CloseIdleConnections
}

// equip gives the builder its ways to images and templates.
func (r *runningBuild) equip(builder *build.Builder) {
	s := r.service
	registries, closeIdle := s.registries(r.trusted)
	builder.Defer(closeIdle)
	guarded, closeGuarded := s.registries(false)
	builder.Defer(closeGuarded)
	registries.Credentials, guarded.Credentials = r.spec.Credentials, r.spec.Credentials
	builder.Registries, builder.Guarded = registries, guarded

	builder.Template = func(ctx context.Context, name string, orImage bool) (build.State, bool, error) {
		// `build redis --from redis` means the image, the second time too.
		// And another team must not be able to stand in for OWNER/IMAGE by publishing a template.
		if orImage && (name == r.template.Name || strings.Contains(name, "/")) {
			return build.State{}, false, nil
		}
		b, release, err := s.pinBuild(ctx, r.template.Team, name, &r.log)
		if sandbox.KindOf(err) == sandbox.NotFound {
			return build.State{}, false, nil
		} else if err != nil {
			return build.State{}, false, err
		}
		builder.Defer(release)
		return b.State(), true, nil
	}
}
