package template

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"torpor/internal/datadir"
	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/template/build"
	"torpor/internal/template/builtin"
	"torpor/internal/template/layer"
)

// Options configure a Service.
type Options struct {
	Dir   datadir.Dir
	Store *store.Store
	Log   *slog.Logger
	// Cache, if set, is a directory from which built-in templates are taken, and in which they are kept.
	Cache string
	// MaxBytes limits what one build or upload may unpack. Zero means layer.DefaultMaxBytes.
	MaxBytes int64
	// Reachable says which addresses the server may fetch from for anyone but the operator.
	// Nil means none.
	Reachable func(netip.Addr) (bool, error)
	// CheckStorage, if set, may refuse a team's next build or upload.
	CheckStorage func(ctx context.Context, team string) error
}

// Service owns all templates. Its methods are scoped by the actor of their context.
type Service struct {
	options Options
	layers  *layer.Store
	uploads *uploads
	// sandboxes is set by Attach, before anything is served.
	sandboxes build.Sandboxes

	// life ends at Close. Builds run under it, never under a request.
	life       context.Context
	end        context.CancelCauseFunc
	background sync.WaitGroup
	collectNow chan struct{}

	// writing orders changes to records, so that mu is never held while the disk is waited for.
	// Take it before mu.
	writing sync.Mutex

	mu        sync.Mutex
	templates map[string]Template
	builtins  map[string]*builtinJob
	// running holds, by id, the builds that were started and have not ended.
	running map[string]*runningBuild
	// slots holds a token for each build that a team is running.
	slots map[string]chan struct{}
}

var errStopping = sandbox.Errorf(sandbox.Unavailable, "the server stopped")

// Open loads the templates, and fails the builds that an earlier server left unfinished.
func Open(ctx context.Context, options Options) (*Service, error) {
	layers, err := layer.OpenStore(options.Dir)
	if err != nil {
		return nil, fmt.Errorf("open layers: %w", err)
	}
	options.MaxBytes = cmp.Or(options.MaxBytes, layer.DefaultMaxBytes)
	if options.Reachable == nil {
		options.Reachable = func(netip.Addr) (bool, error) { return false, nil }
	}
	if options.CheckStorage == nil {
		options.CheckStorage = func(context.Context, string) error { return nil }
	}
	s := &Service{
		options: options, layers: layers, uploads: newUploads(), collectNow: make(chan struct{}, 1),
		templates: map[string]Template{}, builtins: map[string]*builtinJob{},
		running: map[string]*runningBuild{}, slots: map[string]chan struct{}{},
	}
	if err := s.load(ctx); err != nil {
		return nil, fmt.Errorf("load templates: %w", err)
	}
	s.life, s.end = context.WithCancelCause(sandbox.AsSystem(context.WithoutCancel(ctx)))
	return s, nil
}

func (s *Service) load(ctx context.Context) error {
	records, err := s.options.Store.TemplateRecords(ctx)
	if err != nil {
		return err
	}
	for _, recipe := range builtin.All() {
		now := time.Now().UTC()
		s.templates[recipe.Name] = Template{Version: recordVersion, ID: recipe.Name, Name: recipe.Name, Public: true, CreatedAt: now, UpdatedAt: now}
	}
	for _, record := range records {
		var t Template
		if err := json.Unmarshal(record, &t); err != nil {
			return err
		}
		if t.Version > recordVersion {
			return fmt.Errorf("%s was written by a newer Torpor: run that version or a later one", t.Name)
		}
		s.templates[t.ID] = t
		if slices.ContainsFunc(t.Builds, func(b Build) bool { return !b.Status.Final() }) {
			if _, err := s.update(ctx, t.ID, failUnfinished); err != nil {
				return err
			}
		}
	}
	return nil
}

func failUnfinished(t *Template) error {
	for i, build := range t.Builds {
		if !build.Status.Final() {
			t.Builds[i].fail(errStopping)
		}
	}
	return nil
}

func (b *Build) fail(err error) {
	b.Status, b.FinishedAt, b.Error = Failed, time.Now().UTC(), err.Error()
	if b.StepText != "" {
		b.Error = b.StepText + ": " + b.Error
	}
}

// Attach gives the service the sandboxes that builds run in, and starts to collect what is unused.
func (s *Service) Attach(sandboxes build.Sandboxes) {
	s.sandboxes = sandboxes
	s.background.Go(s.collectForever)
}

// Close ends the builds that are running, and waits for them.
func (s *Service) Close() error {
	s.mu.Lock()
	s.end(errStopping)
	s.mu.Unlock()
	s.background.Wait()
	return nil
}

// spawn runs work that Close waits for. The caller holds mu.
func (s *Service) spawn(work func()) error {
	if s.life.Err() != nil {
		return errStopping
	}
	s.background.Go(work)
	return nil
}

// update changes a record, in the store and then in memory, or not at all.
func (s *Service) update(ctx context.Context, id string, change func(*Template) error) (Template, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	t, ok := s.templates[id]
	s.mu.Unlock()
	if !ok {
		return Template{}, errNoTemplate(id)
	}
	t = t.clone()
	if err := change(&t); err != nil {
		return Template{}, err
	}
	return s.save(ctx, t)
}

// save stores a record. The caller holds writing.
func (s *Service) save(ctx context.Context, t Template) (Template, error) {
	t.UpdatedAt = time.Now().UTC()
	forgotten := t.forgetOldBuilds()
	record, err := json.Marshal(t)
	if err == nil {
		err = s.options.Store.PutTemplate(context.WithoutCancel(ctx), store.TemplateRow{ID: t.ID, Team: t.Team, Name: t.Name, Record: record}, forgotten)
	}
	if err != nil {
		return Template{}, fmt.Errorf("save template: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.templates[t.ID] = t
	return t, nil
}

const keptBuilds = 10

func (t *Template) forgetOldBuilds() (forgotten []string) {
	var kept []Build
	for i, build := range t.Builds {
		if i < len(t.Builds)-keptBuilds && build.Status.Final() && !t.isTagged(build.ID) {
			forgotten = append(forgotten, build.ID)
		} else {
			kept = append(kept, build)
		}
	}
	t.Builds = kept
	return forgotten
}

// find returns the template that a reference means to a team. The caller holds mu.
func (s *Service) find(team string, ref reference) (Template, bool) {
	usable := func(t Template) bool { return t.Team == team || t.Public }
	if t, ok := s.templates[ref.name]; ok && usable(t) && (ref.team == "" || ref.team == t.Team) {
		return t, true
	}
	for _, t := range s.templates {
		if t.Name == ref.name && t.Team == cmp.Or(ref.team, team) && usable(t) {
			return t, true
		}
	}
	return Template{}, false
}

func errNoTemplate(ref string) error {
	return sandbox.Errorf(sandbox.NotFound, "template %.140q not found: `torpor template ls` lists them", ref)
}

// Get returns a template of the actor's team, a built-in one, or a public one.
func (s *Service) Get(ctx context.Context, ref string) (Template, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, ok := s.find(sandbox.ActorOf(ctx).Team, parseReference(ref))
	if !ok {
		return Template{}, errNoTemplate(ref)
	}
	return t, nil
}

// owned is Get for a caller who means to change the template, or to read its logs.
func (s *Service) owned(ctx context.Context, ref string) (Template, error) {
	t, err := s.Get(ctx, ref)
	switch {
	case err != nil:
		return Template{}, err
	case t.BuiltIn():
		return Template{}, errBuiltIn(t.Name)
	case !sandbox.ActorOf(ctx).Sees(t.Team):
		return Template{}, sandbox.Errorf(sandbox.Forbidden, "template %s belongs to another team", t.Name)
	}
	return t, nil
}

func errBuiltIn(name string) error {
	return sandbox.Errorf(sandbox.Invalid, "%s is a built-in template and cannot be changed: build one of another name with --from %[1]s", name)
}

// List returns the built-in templates and then the actor's own, by name.
func (s *Service) List(ctx context.Context) []Template {
	actor := sandbox.ActorOf(ctx)
	s.mu.Lock()
	all := slices.Collect(maps.Values(s.templates))
	s.mu.Unlock()
	all = slices.DeleteFunc(all, func(t Template) bool { return !t.BuiltIn() && !actor.Sees(t.Team) })
	slices.SortFunc(all, func(a, b Template) int { return cmp.Or(cmp.Compare(a.Team, b.Team), cmp.Compare(a.Name, b.Name)) })
	return all
}
