package template

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/base/keyed"
	"torpor/internal/host/capacity"
	"torpor/internal/host/datadir"
	"torpor/internal/host/proxy"
	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/template/build"
	"torpor/internal/template/builtin"
	"torpor/internal/template/layer"
)

// Options configure a Service.
type Options struct {
	Dir     datadir.Dir
	Store   *store.Store
	Log     *slog.Logger
	Reserve *capacity.Disk
	// Cache, if set, is a directory from which built-in templates are taken, and in which they are kept.
	Cache string
	// Default names the built-in template of a request that names none. Empty means builtin.Base.
	Default string
	// MaxBytes limits what one build or upload may unpack. Zero means layer.DefaultMaxBytes.
	MaxBytes int64
	// MaxTemplates limits each team. Zero means DefaultMaxTemplates.
	MaxTemplates int
	// EvictBelow, if set, is the free space under which layers are evicted even though the reserve is not near.
	EvictBelow int64
	// Reachable says which addresses the server may fetch from for anyone but the operator.
	Reachable func(netip.Addr) (bool, error)
	Outbound  proxy.Outbound
	// CheckStorage may refuse a team's next build or upload. allows may then refuse the bytes that it writes.
	CheckStorage func(ctx context.Context, team string) (allows func(bytes int64) error, err error)
	Cluster      Cluster
	// Archive is nil if the server has none.
	Archive Archive
}

// Service keeps templates in the store, and runs this server's builds. Its methods are scoped by
// the actor of their context.
type Service struct {
	options Options
	layers  *layer.Store
	uploads *uploads
	steps   build.Cache
	// builtinNames and openedAt describe the built-in templates that have no record yet.
	builtinNames []string
	openedAt     time.Time
	// Attach sets these, before anything is served.
	sandboxes build.Sandboxes
	publish   Publish

	// life ends at Close. Builds run under it, never under a request.
	life       context.Context
	end        context.CancelCauseFunc
	background sync.WaitGroup
	collectNow chan struct{}

	// announcing makes the limits on a team's builds exact, among those announced on this server.
	announcing sync.Mutex
	// starting is locked while a build is stored as started and added to running. Take it before mu.
	starting sync.Mutex
	// pinning is read-locked from the read of a record until what it names is pinned.
	pinning sync.RWMutex
	// caching keeps a layer from being taken out of the template cache twice at once.
	caching sync.Mutex
	// evicting lets one eviction run at a time.
	evicting keyed.Locks[struct{}]
	// answers holds what registries have lately said of their images. It is guarded by evicting.
	answers map[build.Origin]answer
	// unsaved holds the ids of the builds whose end the store refused.
	unsaved sync.Map
	// drained is set once AwaitBuilds has returned.
	drained atomic.Bool
	// unneeded holds when each template snapshot was first seen unused. Only the collector uses it.
	unneeded map[string]time.Time

	mu       sync.Mutex
	builtins map[string]*builtinJob
	// running holds, by id, the builds that were started and have not ended.
	running map[string]*runningBuild
	// slots holds a token for each build that a team is running.
	slots map[string]chan struct{}
}

var errStopping = sandbox.Errorf(sandbox.Unavailable, "the server stopped")

// Open fails the builds that an earlier server on this data directory left unfinished.
func Open(ctx context.Context, options Options) (*Service, error) {
	options.Default = cmp.Or(options.Default, builtin.Base)
	if _, ok := builtin.Find(options.Default); !ok {
		return nil, sandbox.Errorf(sandbox.Invalid, "--default-template must be one of the built-in templates %v, not %.64q", builtinNames(), options.Default)
	}
	layers, err := layer.OpenStore(options.Dir)
	if err != nil {
		return nil, fmt.Errorf("open layers: %w", err)
	}
	options.MaxBytes = cmp.Or(options.MaxBytes, layer.DefaultMaxBytes)
	options.MaxTemplates = cmp.Or(options.MaxTemplates, DefaultMaxTemplates)
	secret, err := options.Cluster.Secret(ctx, "upload-tickets")
	if err != nil {
		return nil, err
	}
	s := &Service{
		options: options, layers: layers, uploads: newUploads(secret), collectNow: make(chan struct{}, 1),
		builtinNames: builtinNames(), openedAt: time.Now().UTC(), builtins: map[string]*builtinJob{},
		running: map[string]*runningBuild{}, slots: map[string]chan struct{}{}, answers: map[build.Origin]answer{},
	}
	s.steps.Recorded = s.recordedStep
	if err := s.indexUnindexed(ctx); err != nil {
		return nil, fmt.Errorf("load templates: %w", err)
	}
	if err := s.failUnfinished(ctx); err != nil {
		return nil, fmt.Errorf("load templates: %w", err)
	}
	s.life, s.end = context.WithCancelCause(sandbox.AsSystem(context.WithoutCancel(ctx)))
	return s, nil
}

func (s *Service) failUnfinished(ctx context.Context) error {
	templates, err := s.unfinished(ctx)
	if err != nil {
		return err
	}
	left := func(b Build) bool { return !b.Status.Final() && s.options.Cluster.IsSelf(b.Worker) }
	for _, t := range templates {
		if !slices.ContainsFunc(t.Builds, left) {
			continue
		}
		_, err := s.update(ctx, t.ID, func(t *Template) error {
			for i, b := range t.Builds {
				if left(b) {
					t.Builds[i].fail(errStopping)
				}
			}
			return nil
		})
		if err != nil && sandbox.KindOf(err) != sandbox.NotFound {
			return err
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

// Attach gives the service the sandboxes that builds run in, and starts to collect what is unused. They
// cannot be an option, because sandboxes are made from templates. publish is not used on one machine.
func (s *Service) Attach(sandboxes build.Sandboxes, publish Publish) {
	s.sandboxes, s.publish = sandboxes, publish
	s.background.Go(s.collectForever)
	s.background.Go(s.evictForever)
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

// Get returns a template of the actor's team, a built-in one, or a public one.
func (s *Service) Get(ctx context.Context, ref string) (Template, error) {
	return s.find(ctx, sandbox.ActorOf(ctx).Team, ref)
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
