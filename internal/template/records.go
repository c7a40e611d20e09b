package template

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/template/builtin"
)

var errUnsaved = errors.New("the server could not save the result: its log has the cause")

// parseRecords takes the results of one of the store's queries.
func parseRecords(records [][]byte, err error) ([]Template, error) {
	if err != nil {
		return nil, fmt.Errorf("read templates: %w", err)
	}
	templates := make([]Template, len(records))
	for i, record := range records {
		t := &templates[i]
		if err := json.Unmarshal(record, t); err != nil {
			return nil, err
		}
		if t.Version > recordVersion {
			return nil, fmt.Errorf("%s was written by a newer Torpor: run that version or a later one", t.Name)
		}
		t.stored = string(record)
	}
	return templates, nil
}

// decode is parseRecords, with what only the service knows. It fails the builds whose end could not be
// stored, and adds the built-in templates that have no record because they have not been built.
func (s *Service) decode(records [][]byte, err error) ([]Template, error) {
	templates, err := parseRecords(records, err)
	if err != nil {
		return nil, err
	}
	for _, t := range templates {
		for i, b := range t.Builds {
			if _, unsaved := s.unsaved.Load(b.ID); unsaved && !b.Status.Final() {
				t.Builds[i].fail(errUnsaved)
			}
		}
	}
	for _, name := range s.builtinNames {
		if !slices.ContainsFunc(templates, func(t Template) bool { return t.ID == name }) {
			templates = append(templates, Template{
				Version: recordVersion, ID: name, Name: name, Public: true, CreatedAt: s.openedAt, UpdatedAt: s.openedAt,
			})
		}
	}
	return templates, nil
}

func builtinNames() (names []string) {
	for _, recipe := range builtin.All() {
		names = append(names, recipe.Name)
	}
	return names
}

// unfinished returns at least the templates that have a build which has not ended.
func (s *Service) unfinished(ctx context.Context) ([]Template, error) {
	return s.decode(s.options.Store.UnfinishedTemplateRecords(ctx))
}

func (s *Service) byID(ctx context.Context, id string) (Template, error) {
	templates, err := s.decode(s.options.Store.NamedTemplateRecords(ctx, "", id))
	if i := slices.IndexFunc(templates, func(t Template) bool { return t.ID == id }); i >= 0 {
		return templates[i], nil
	}
	return Template{}, cmp.Or(err, errNoTemplate(id))
}

// find returns the template that a reference means to a team.
func (s *Service) find(ctx context.Context, team, text string) (Template, error) {
	ref := parseReference(text)
	templates, err := s.decode(s.options.Store.NamedTemplateRecords(ctx, cmp.Or(ref.team, team), ref.name))
	if t, ok := ref.among(templates, team); ok {
		return t, nil
	}
	return Template{}, cmp.Or(err, errNoTemplate(text))
}

// among prefers an id to a name.
func (r reference) among(templates []Template, team string) (Template, bool) {
	usable := func(t Template) bool { return t.Team == team || t.Public }
	i := slices.IndexFunc(templates, func(t Template) bool { return t.ID == r.name && usable(t) && (r.team == "" || r.team == t.Team) })
	if i < 0 {
		i = slices.IndexFunc(templates, func(t Template) bool { return t.Name == r.name && usable(t) && t.Team == cmp.Or(r.team, team) })
	}
	if i < 0 {
		return Template{}, false
	}
	return templates[i], true
}

func errNoTemplate(ref string) error {
	return sandbox.Errorf(sandbox.NotFound, "template %.140q not found: `torpor template ls` lists them", ref)
}

// errNoChange ends an update that has nothing to store. update does not pass it on.
var errNoChange = errors.New("no change")

// update changes a record. If another writer comes first, change is called again on what that one stored.
func (s *Service) update(ctx context.Context, id string, change func(*Template) error) (Template, error) {
	for {
		t, err := s.byID(ctx, id)
		if err != nil {
			return Template{}, err
		}
		t = t.clone()
		if err := change(&t); errors.Is(err, errNoChange) {
			return t, nil
		} else if err != nil {
			return Template{}, err
		}
		if t, err = s.save(ctx, t); !errors.Is(err, store.ErrChanged) {
			return t, err
		}
	}
}

func (s *Service) updateBuild(ctx context.Context, templateID, buildID string, change func(*Template, *Build) error) (Template, error) {
	return s.update(ctx, templateID, func(t *Template) error {
		i := t.indexOf(buildID)
		if i < 0 {
			return errNoBuild(buildID)
		}
		return change(t, &t.Builds[i])
	})
}

// save stores a record, or fails with store.ErrChanged if it is no longer as it was read.
func (s *Service) save(ctx context.Context, t Template) (Template, error) {
	t.UpdatedAt = time.Now().UTC()
	forgotten := t.forgetOldBuilds()
	record, err := json.Marshal(t)
	if err == nil {
		err = s.options.Store.SwapTemplate(context.WithoutCancel(ctx), t.stored, t.row(record), forgotten)
	}
	if err != nil {
		return Template{}, fmt.Errorf("save template: %w", err)
	}
	t.stored = string(record)
	return t, nil
}

// A template keeps its last keptBuilds, and up to keptRecentBuilds of those that ended within
// recentBuildLife, since their clients may not have read the result yet.
const (
	keptBuilds       = 10
	keptRecentBuilds = 100
	recentBuildLife  = time.Minute
)

func (t *Template) forgetOldBuilds() (forgotten []string) {
	var kept []Build
	for i, build := range t.Builds {
		recent := i >= len(t.Builds)-keptRecentBuilds && time.Since(build.FinishedAt) < recentBuildLife
		if i < len(t.Builds)-keptBuilds && !recent && build.Status.Final() && !t.isTagged(build.ID) {
			forgotten = append(forgotten, build.ID)
		} else {
			kept = append(kept, build)
		}
	}
	t.Builds = kept
	return forgotten
}
