package store

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/internal/sandbox"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *Store {
	t.Helper()
	s, err := Open(t.Context(), path)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestCommitIsWholeOrNothing(t *testing.T) {
	s := open(t, filepath.Join(t.TempDir(), "db"))
	first := sandbox.Sandbox{ID: "a", Team: "t", Name: "taken", Saved: sandbox.Saved{Disk: "claimed"}}
	check(t, s.Apply(t.Context(), Commit{Leftovers: Files(first.Saved, "stray")}))
	check(t, s.Apply(t.Context(), Commit{Sandbox: &first}))

	clash := Commit{Sandbox: &sandbox.Sandbox{ID: "b", Team: "t", Name: "taken"}, Leftovers: Files(first.Saved), Events: []sandbox.Event{{SandboxID: "b"}}}
	if s.Apply(t.Context(), clash) == nil {
		t.Fatal("two sandboxes of a team have one name")
	}
	leftovers, err := s.Leftovers(t.Context())
	check(t, err)
	events, err := s.Events(t.Context(), sandbox.EventFilter{})
	check(t, err)
	if !slices.Equal(leftovers, []File{{DiskFile, "stray"}}) || len(events) > 0 {
		t.Errorf("leftovers = %v and events = %v, want the stray disk alone", leftovers, events)
	}
}

func TestPagesListEachMatchOnce(t *testing.T) {
	s := open(t, filepath.Join(t.TempDir(), "db"))
	const awkward = `' OR 1=1; -- ? $1 %`
	var want []string
	for i := range 12 {
		// Several share each instant, so that pages end in the middle of one.
		sb := sandbox.Sandbox{ID: fmt.Sprintf("s%02d", i), Team: "ours", StartedAt: time.Unix(int64(i/4), 0), Labels: map[string]string{awkward: awkward}}
		switch i {
		case 2:
			sb.Team = "theirs"
		case 5:
			sb.Labels[awkward] = "other"
		case 9:
			sb.Hidden = true
		default:
			want = slices.Insert(want, 0, sb.ID)
		}
		check(t, s.Apply(t.Context(), Commit{Sandbox: &sb, Labels: true}))
	}
	var got []string
	filter := sandbox.Filter{Team: "ours", Labels: map[string]string{awkward: awkward}, Limit: 2}
	for more := true; more; more = filter.Cursor != "" {
		page, next, err := s.Sandboxes(t.Context(), filter)
		check(t, err)
		for _, sb := range page {
			got = append(got, sb.ID)
		}
		filter.Cursor = next
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if _, _, err := s.Sandboxes(t.Context(), sandbox.Filter{Cursor: "!"}); sandbox.KindOf(err) != sandbox.Invalid {
		t.Errorf("a bad cursor gave %v", err)
	}
}

func TestNewerSchemaIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	_, err := open(t, path).write.ExecContext(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (99999, true)`)
	check(t, err)
	if _, err := Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), "newer") {
		t.Errorf("Open() = %v, want a refusal", err)
	}
}
