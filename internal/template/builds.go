package template

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/google/uuid"

	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/template/builtin"
)

// The limits on one team.
const (
	DefaultMaxTemplates = 100_000
	MaxUnfinishedBuilds = 50
	MaxRunningBuilds    = 4
)

const idPrefix = "tpl"

// BuildRequest announces a build.
type BuildRequest struct {
	// Name is NAME or NAME:TAG. The template is made if it is new.
	Name string
	// Tags are moved to the build if it succeeds. With none here or in Name, that is DefaultTag.
	Tags []string
	// Resources are the defaults of the template's sandboxes, and the size of those that build it.
	Resources sandbox.Resources
}

// NewBuild records a build that waits for StartBuild.
func (s *Service) NewBuild(ctx context.Context, request BuildRequest) (Template, Build, error) {
	worker, err := s.builderFor(ctx, sandbox.ActorOf(ctx).Team, "")
	if err != nil {
		return Template{}, Build{}, err
	}
	return s.announce(ctx, request, worker)
}

func (s *Service) announce(ctx context.Context, request BuildRequest, worker string) (Template, Build, error) {
	team, ref := sandbox.ActorOf(ctx).Team, parseReference(request.Name)
	if ref.tag != "" || len(request.Tags) == 0 {
		request.Tags = append([]string{ref.tagOrDefault()}, request.Tags...)
	}
	tags, err := cleanTags(request.Tags)
	if err == nil {
		err = request.Resources.Validate()
	}
	if err == nil {
		err = validateName(ref, team)
	}
	if err == nil {
		_, err = s.options.CheckStorage(ctx, team)
	}
	if err != nil {
		return Template{}, Build{}, err
	}

	s.announcing.Lock()
	defer s.announcing.Unlock()
	for {
		t, err := s.roomForBuild(ctx, team, ref.name)
		if err != nil {
			return Template{}, Build{}, err
		}
		if err := t.checkRoomFor(tags); err != nil {
			return Template{}, Build{}, err
		}
		b := Build{ID: uuid.NewString(), Status: Waiting, CreatedAt: time.Now().UTC(), Tags: tags, Resources: request.Resources, Worker: worker}
		t.Builds, t.BuildCount = append(t.Builds, b), t.BuildCount+1
		if t, err = s.save(ctx, t); !errors.Is(err, store.ErrChanged) {
			return t, b, err
		}
	}
}

func validateName(ref reference, team string) error {
	if _, ok := builtin.Find(ref.name); ok {
		return errBuiltIn(ref.name)
	}
	if ref.team != "" && ref.team != team {
		return sandbox.Errorf(sandbox.Invalid, "a template's name may begin only with its own team's, %s/", team)
	}
	// "tags" and "aliases" are routes beside the templates in E2B's API.
	if !namePattern.MatchString(ref.name) || ref.name == "tags" || ref.name == "aliases" {
		return sandbox.Errorf(sandbox.Invalid, "%.140q cannot name a template: use up to 128 letters, digits, dots, dashes and underscores", ref.name)
	}
	return nil
}

// roomForBuild returns a copy of the team's template of that name, or a new one.
func (s *Service) roomForBuild(ctx context.Context, team, name string) (Template, error) {
	busy, err := s.unfinished(ctx)
	if err != nil {
		return Template{}, err
	}
	unfinished := 0
	for _, t := range busy {
		if t.Team == team {
			unfinished += t.unfinishedBuilds()
		}
	}
	if unfinished >= MaxUnfinishedBuilds {
		return Template{}, sandbox.Errorf(sandbox.Exhausted, "the team has the maximum number of concurrent builds, %d: wait for one to end", unfinished)
	}
	if t, err := s.find(ctx, team, team+"/"+name); sandbox.KindOf(err) != sandbox.NotFound {
		return t.clone(), err
	}
	count, err := s.options.Store.CountTemplates(ctx, team)
	if err == nil && count >= int64(s.options.MaxTemplates) {
		err = sandbox.Errorf(sandbox.Exhausted, "the team has %d templates: delete one, or ask the operator to raise `torpor serve --max-templates`", count)
	}
	return Template{Version: recordVersion, ID: sandbox.NewID(idPrefix), Team: team, Name: name, CreatedAt: time.Now().UTC()}.clone(), err
}

// GetBuild returns a build of one of the actor's own templates.
func (s *Service) GetBuild(ctx context.Context, ref, buildID string) (Template, Build, error) {
	t, err := s.owned(ctx, ref)
	if err != nil {
		return Template{}, Build{}, err
	}
	b, ok := t.Build(strings.ToLower(buildID))
	if !ok {
		return Template{}, Build{}, errNoBuild(buildID)
	}
	if b, err = s.failIfOrphaned(ctx, t.ID, b); err != nil {
		return Template{}, Build{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if run := s.running[b.ID]; run != nil && !b.Status.Final() {
		b.Step, b.StepText = run.log.Current()
	}
	return t, b, nil
}

func errNoBuild(id string) error {
	return sandbox.Errorf(sandbox.NotFound, "the template has no build %.64q: only its tagged builds and its last %d are kept", id, keptBuilds)
}

// BuildLog returns a build and lines of its log. A build's status is final only once its log is whole.
func (s *Service) BuildLog(ctx context.Context, ref, buildID string, offset, limit int) (Build, []store.LogLine, error) {
	if offset < 0 {
		return Build{}, nil, sandbox.Errorf(sandbox.Invalid, "the offset cannot be negative")
	}
	_, b, err := s.GetBuild(ctx, ref, buildID)
	if err != nil {
		return Build{}, nil, err
	}
	lines, err := s.options.Store.BuildLog(ctx, b.ID, offset, limit)
	return b, lines, err
}

var errCanceled = sandbox.Errorf(sandbox.Conflict, "the build was canceled")

// CancelBuild fails a build that has not ended, and returns once it has stopped.
func (s *Service) CancelBuild(ctx context.Context, ref, buildID string) error {
	t, b, err := s.GetBuild(ctx, ref, buildID)
	if err != nil {
		return err
	}
	return s.stop(ctx, t.ID, b.ID, errCanceled)
}

// RefuseBuild fails a build whose client asked for a start that cannot be carried out, so that it
// does not wait on. One that has started is left alone.
func (s *Service) RefuseBuild(ctx context.Context, ref, buildID string, cause error) {
	t, b, err := s.GetBuild(ctx, ref, buildID)
	if kind := sandbox.KindOf(cause); err == nil && (kind == sandbox.Invalid || kind == sandbox.TooLarge) {
		_ = s.failIfWaiting(ctx, t.ID, b.ID, cause) // or else it is found abandoned later
	}
}

func (s *Service) failIfWaiting(ctx context.Context, templateID, buildID string, cause error) error {
	_, err := s.updateBuild(ctx, templateID, buildID, func(_ *Template, b *Build) error {
		if !b.waits() {
			return errNoChange
		}
		b.fail(cause)
		return nil
	})
	return err
}

// stop fails a build wherever it is, and waits for its end.
func (s *Service) stop(ctx context.Context, templateID, buildID string, cause error) error {
	elsewhere := false
	_, err := s.updateBuild(ctx, templateID, buildID, func(_ *Template, b *Build) error {
		elsewhere = !b.Status.Final() && !b.waits() && !s.options.Cluster.IsSelf(b.Worker)
		switch {
		case elsewhere:
			b.StopReason = cause.Error()
		case b.waits():
			b.fail(cause)
		default:
			return errNoChange
		}
		return nil
	})
	if err != nil {
		return err
	} else if elsewhere {
		return s.awaitEnd(ctx, templateID, buildID)
	}
	s.starting.Lock()
	s.mu.Lock()
	run := s.running[buildID]
	s.mu.Unlock()
	s.starting.Unlock()
	if run == nil {
		return nil
	}
	run.cancel(cause)
	select {
	case <-run.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Delete removes a template, or only its tag if ref has one. Sandboxes and snapshots that were
// made from it go on as they are.
func (s *Service) Delete(ctx context.Context, ref string) error {
	t, err := s.owned(ctx, ref)
	if err != nil {
		return err
	}
	if tag := parseReference(ref).tag; tag != "" {
		if _, ok := t.Tags[tag]; !ok {
			return t.errNoTag(tag)
		}
		return s.RemoveTags(ctx, t.ID, []string{tag})
	}
	for _, b := range t.Builds {
		if !b.Status.Final() {
			if err := s.stop(ctx, t.ID, b.ID, sandbox.Errorf(sandbox.Conflict, "the template was deleted")); err != nil {
				return err
			}
		}
	}
	return s.remove(ctx, t.ID)
}

func (s *Service) remove(ctx context.Context, id string) error {
	defer s.collectSoon()
	for {
		t, err := s.byID(ctx, id)
		if err != nil {
			return err
		}
		var builds []string
		for _, b := range t.Builds {
			builds = append(builds, b.ID)
			if !b.Status.Final() {
				return sandbox.Errorf(sandbox.Conflict, "template %s has just begun another build: try again", t.Name)
			}
		}
		if err := s.options.Store.DeleteTemplate(context.WithoutCancel(ctx), id, t.stored, builds); !errors.Is(err, store.ErrChanged) {
			return err
		}
	}
}
