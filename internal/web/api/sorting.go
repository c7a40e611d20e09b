package api

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/web/httpx"
)

// maxSorted bounds the records that one request reads to sort them.
const maxSorted = 10_000

var statesInOrder = []sandbox.State{sandbox.Running, sandbox.Paused, sandbox.Hibernated, sandbox.Expired}

// orders compare sandboxes, by the name that the sort parameter gives.
var orders = map[string]func(a, b *sandbox.Sandbox) int{
	"name": func(a, b *sandbox.Sandbox) int {
		return cmp.Compare(strings.ToLower(cmp.Or(a.Name, a.ID)), strings.ToLower(cmp.Or(b.Name, b.ID)))
	},
	"state": func(a, b *sandbox.Sandbox) int {
		return slices.Index(statesInOrder, a.State) - slices.Index(statesInOrder, b.State)
	},
	"template": func(a, b *sandbox.Sandbox) int { return cmp.Compare(a.Image.Name, b.Image.Name) },
	"size": func(a, b *sandbox.Sandbox) int {
		return cmp.Or(cmp.Compare(a.Resources.MemoryBytes, b.Resources.MemoryBytes), cmp.Compare(a.Resources.CPUs, b.Resources.CPUs))
	},
	"createdAt":  func(a, b *sandbox.Sandbox) int { return a.CreatedAt.Compare(b.CreatedAt) },
	"stateSince": func(a, b *sandbox.Sandbox) int { return a.StateSince.Compare(b.StateSince) },
	"lastUsedAt": func(a, b *sandbox.Sandbox) int { return a.LastUsedAt.Compare(b.LastUsedAt) },
	"deleteAt":   func(a, b *sandbox.Sandbox) int { return orNever(a.DeleteAt).Compare(orNever(b.DeleteAt)) },
}

// orNever puts a time that is not set after all others.
func orNever(t time.Time) time.Time {
	if t.IsZero() {
		return time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)
	}
	return t
}

// listSorted is Manager.List in another order. It sorts here, since the store has no column for most of the orders, and its
// records lag behind the last use of a live sandbox. The cursor counts the sandboxes on earlier pages.
func (s *Server) listSorted(ctx context.Context, filter sandbox.Filter, order string) ([]sandbox.Sandbox, string, error) {
	field, descending := strings.CutPrefix(order, "-")
	compare := orders[field]
	if compare == nil {
		return nil, "", sandbox.Errorf(sandbox.Invalid, "cannot sort by %.40q: choose one of %s, with - before it to descend",
			order, strings.Join(slices.Sorted(maps.Keys(orders)), ", "))
	}
	skip, err := strconv.Atoi(cmp.Or(filter.Cursor, "0"))
	if err != nil || skip < 0 {
		return nil, "", sandbox.Errorf(sandbox.Invalid, "the paging token is not valid: pass the one from the previous page unchanged, with the same sort")
	}
	all, err := s.listAll(ctx, filter)
	if err != nil {
		return nil, "", err
	}
	slices.SortStableFunc(all, func(a, b *sandbox.Sandbox) int {
		if descending {
			return compare(b, a)
		}
		return compare(a, b)
	})
	rest, next := all[min(skip, len(all)):], ""
	if len(rest) > filter.Limit {
		rest, next = rest[:filter.Limit], strconv.Itoa(skip+filter.Limit)
	}
	return httpx.Map(rest, func(sb *sandbox.Sandbox) sandbox.Sandbox { return *sb }), next, nil
}

func (s *Server) listAll(ctx context.Context, filter sandbox.Filter) ([]*sandbox.Sandbox, error) {
	var all []*sandbox.Sandbox
	filter.Limit, filter.Cursor = httpx.MaxPage, ""
	for len(all) < maxSorted {
		page, next, err := s.Sandboxes.List(ctx, filter)
		for i := range page {
			all = append(all, &page[i])
		}
		if err != nil || next == "" {
			return all, err
		}
		filter.Cursor = next
	}
	return nil, sandbox.Errorf(sandbox.Invalid, "more than %d sandboxes match, which is too many to sort: narrow the search, or leave out the sort", maxSorted)
}
