package template

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"torpor/internal/base/wait"
	"torpor/internal/cluster/detour"
	"torpor/internal/sandbox"
	"torpor/internal/template/build"
)

const (
	// recordPoll is how often a worker looks at a record that it expects another to change.
	recordPoll = 500 * time.Millisecond
	// orphanAfter, in leases, is how long a worker's builds outlast its lease.
	orphanAfter = 0.5
)

// Cluster is a cluster.Member, which documents the methods, or cluster.Alone.
type Cluster interface {
	ID() string
	IsSelf(worker string) bool
	Leads() bool
	Gone(ctx context.Context, worker string, leases float64) bool
	Builder(ctx context.Context, team, chosen string) (worker string, err error)
	Secret(ctx context.Context, name string) (string, error)
}

// Archive carries finished builds from one worker to the others, and keeps evicted layers.
type Archive interface {
	// PutLayers keeps the layers until release, by when a record must name them.
	PutLayers(ctx context.Context, layers []string) (release func(), err error)
	FetchLayers(ctx context.Context, layers []string) error
	// VerifyLayer reads back the archive's copy of a layer.
	VerifyLayer(ctx context.Context, id string) error
}

// Publish copies a build's snapshot to the archive now.
type Publish func(ctx context.Context, snapshotID string) error

// GoToBuilder returns detour.ErrTaken unless this worker is the one to take a waiting build's
// files and start it. With no id it means the template's newest waiting build.
func (s *Service) GoToBuilder(ctx context.Context, ref, buildID string) error {
	t, err := s.Get(ctx, ref)
	if err != nil {
		return err
	}
	chosen := ""
	for _, b := range t.Builds {
		if b.ID == strings.ToLower(buildID) || (buildID == "" && b.waits()) {
			chosen = b.Worker
		}
	}
	return s.goTo(ctx, sandbox.ActorOf(ctx).Team, chosen)
}

// goTo sends a request to the worker that was chosen before, which has the uploads, or else to the
// worker that runs the team's builds.
func (s *Service) goTo(ctx context.Context, team, chosen string) error {
	worker, err := s.builderFor(ctx, team, chosen)
	if err == nil && worker != s.options.Cluster.ID() && detour.Of(ctx).To(worker) {
		return detour.ErrTaken
	}
	return err
}

// builderFor keeps a build here if this worker was chosen before, unless it has drained.
func (s *Service) builderFor(ctx context.Context, team, chosen string) (string, error) {
	if chosen == s.options.Cluster.ID() && !s.drained.Load() {
		return chosen, nil
	}
	return s.options.Cluster.Builder(ctx, team, chosen)
}

// AwaitBuilds is for a worker that drains. It returns once no build runs here, or ctx has ended,
// and later builds go to other workers.
func (s *Service) AwaitBuilds(ctx context.Context) {
	for !s.drainIfIdle() && wait.For(ctx, flushInterval) {
	}
	s.drained.Store(true)
}

func (s *Service) drainIfIdle() bool {
	s.starting.Lock()
	defer s.starting.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.running) == 0 && !s.uploads.expectsBuild() {
		s.drained.Store(true)
	}
	return s.drained.Load()
}

var errWorkerGone = errors.New("the worker that ran the build is gone: start the build again")

// failIfOrphaned ends a build whose worker is gone, and returns it as it then is.
func (s *Service) failIfOrphaned(ctx context.Context, templateID string, b Build) (Build, error) {
	if b.Status.Final() || b.waits() || !s.options.Cluster.Gone(ctx, b.Worker, orphanAfter) {
		return b, nil
	}
	_, err := s.updateBuild(ctx, templateID, b.ID, func(_ *Template, stored *Build) error {
		if !stored.Status.Final() {
			stored.fail(errWorkerGone)
		}
		b = *stored
		return nil
	})
	return b, err
}

// awaitEnd waits for a build that another worker runs.
func (s *Service) awaitEnd(ctx context.Context, templateID, buildID string) error {
	for wait.For(ctx, recordPoll) {
		t, err := s.byID(ctx, templateID)
		b, found := t.Build(buildID)
		if found {
			b, err = s.failIfOrphaned(ctx, templateID, b)
		}
		if err != nil || !found || b.Status.Final() {
			return err
		}
	}
	return ctx.Err()
}

// heedRecord cancels the build when another worker asks for that, or has failed it because this worker seemed gone.
func (r *runningBuild) heedRecord(ctx context.Context) {
	for wait.For(ctx, recordPoll) {
		t, err := r.service.byID(ctx, r.template.ID)
		switch b, found := t.Build(r.id); {
		case err != nil && sandbox.KindOf(err) != sandbox.NotFound:
		case !found || b.Status.Final():
			r.cancel(errCanceled)
		case b.StopReason != "":
			r.cancel(sandbox.Errorf(sandbox.Conflict, "%s", b.StopReason))
		}
	}
}

// share puts a finished build where every worker can fetch it. It must come before the build's record.
func (s *Service) share(ctx context.Context, builder *build.Builder, b Build) error {
	if !s.options.Store.Shared() {
		return nil
	}
	builder.Log.Notef(build.LevelInfo, "Copying the template to the archive.")
	release, err := s.options.Archive.PutLayers(ctx, b.Image.Layers)
	if err != nil {
		return fmt.Errorf("copy the template to the archive: %w", err)
	}
	builder.Defer(release)
	if b.SnapshotID == "" {
		return nil
	}
	return s.publish(ctx, b.SnapshotID)
}
