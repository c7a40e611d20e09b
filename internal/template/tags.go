package template

import (
	"context"
	"slices"
	"strings"
	"time"

	"torpor/internal/sandbox"
)

// MaxTags is how many tags one template may have.
const MaxTags = 100

func cleanTags(tags []string) ([]string, error) {
	if len(tags) == 0 || len(tags) > MaxTags {
		return nil, sandbox.Errorf(sandbox.Invalid, "give from 1 to %d tags", MaxTags)
	}
	var cleaned []string
	for _, tag := range tags {
		// E2B's clients also write a tag as NAME:TAG.
		if name, bare, found := strings.Cut(tag, ":"); found && name != "" && bare != "" {
			tag = bare
		}
		tag = strings.ToLower(tag)
		if !tagPattern.MatchString(tag) {
			return nil, sandbox.Errorf(sandbox.Invalid, "%.140q cannot be a tag: use up to 128 letters, digits, dots, dashes and underscores", tag)
		}
		if !slices.Contains(cleaned, tag) {
			cleaned = append(cleaned, tag)
		}
	}
	return cleaned, nil
}

func (t Template) checkRoomFor(tags []string) error {
	count := len(t.Tags)
	for _, tag := range tags {
		if _, ok := t.Tags[tag]; !ok {
			count++
		}
	}
	if count > max(MaxTags, len(t.Tags)) {
		return sandbox.Errorf(sandbox.Exhausted, "a template may have %d tags: remove one with `torpor template rm %s:TAG`", MaxTags, t.Name)
	}
	return nil
}

// AddTags gives more tags to the build that ref means, and returns it with those tags in its Tags.
func (s *Service) AddTags(ctx context.Context, ref string, tags []string) (b Build, err error) {
	t, err := s.owned(ctx, ref)
	if err == nil {
		tags, err = cleanTags(tags)
	}
	if err != nil {
		return Build{}, err
	}
	defer s.collectSoon()
	_, err = s.update(ctx, t.ID, func(t *Template) error {
		var ok bool
		source := parseReference(ref).tagOrDefault()
		if b, ok = t.Tagged(source); !ok {
			return t.errNoTag(source)
		}
		if err := t.checkRoomFor(tags); err != nil {
			return err
		}
		for _, tag := range tags {
			t.Tags[tag] = Tag{BuildID: b.ID, CreatedAt: time.Now().UTC()}
		}
		return nil
	})
	b.Tags = tags
	return b, err
}

// RemoveTags removes those of the tags that the template has. A build with no tag left is collected.
func (s *Service) RemoveTags(ctx context.Context, ref string, tags []string) error {
	t, err := s.owned(ctx, ref)
	if err == nil {
		tags, err = cleanTags(tags)
	}
	if err != nil {
		return err
	}
	if slices.Contains(tags, DefaultTag) {
		return sandbox.Errorf(sandbox.Invalid, "the tag %s cannot be removed: move it to another build, or delete the template", DefaultTag)
	}
	defer s.collectSoon()
	_, err = s.update(ctx, t.ID, func(t *Template) error {
		for _, tag := range tags {
			delete(t.Tags, tag)
		}
		return nil
	})
	return err
}

// SetPublic says whether other teams may start sandboxes from a template.
func (s *Service) SetPublic(ctx context.Context, ref string, public bool) (Template, error) {
	t, err := s.owned(ctx, ref)
	if err != nil {
		return Template{}, err
	}
	return s.update(ctx, t.ID, func(t *Template) error {
		t.Public = public
		return nil
	})
}
