package template

import (
	"context"
	"slices"
	"strings"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// List returns one page of the actor's templates, by name, and the cursor of the next if there is one.
// The first page begins with the built-in templates, which do not count toward its limit.
func (s *Service) List(ctx context.Context, limit int, cursor string) (page []Template, next string, err error) {
	if cursor == "" {
		if page, err = s.decode(s.options.Store.TeamTemplateRecords(ctx, "", "", store.MaxPage)); err != nil {
			return nil, "", err
		}
		slices.SortFunc(page, func(a, b Template) int { return strings.Compare(a.Name, b.Name) })
	} else if !namePattern.MatchString(cursor) {
		return nil, "", sandbox.Errorf(sandbox.Invalid, "the cursor is not valid: pass the one from the previous page unchanged")
	}
	own, err := s.decode(s.options.Store.TeamTemplateRecords(ctx, sandbox.ActorOf(ctx).Team, cursor, limit+1))
	if own = slices.DeleteFunc(own, Template.BuiltIn); len(own) > limit {
		own, next = own[:limit], own[limit-1].Name
	}
	return append(page, own...), next, err
}

// ListNewest returns one page of the actor's own templates, newest first, and the cursor of the next if there is one.
func (s *Service) ListNewest(ctx context.Context, limit int, cursor string) (page []Template, next string, err error) {
	records, next, err := s.options.Store.NewestTemplateRecords(ctx, sandbox.ActorOf(ctx).Team, limit, cursor)
	page, err = s.decode(records, err)
	return slices.DeleteFunc(page, Template.BuiltIn), next, err
}
