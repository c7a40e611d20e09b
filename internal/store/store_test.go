package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"torpor/internal/sandbox"
	"torpor/test/postgres"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must returns a function that takes a call's results, and fails the test on its error.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func expect(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

func expectError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s gave %v, want %v", what, got, want)
	}
}

// A database opens the same records each time that it is called.
type database func(worker string) (*Store, error)

var engines = map[string]func(*testing.T) database{
	"sqlite": func(t *testing.T) database {
		path := filepath.Join(t.TempDir(), "db")
		return func(string) (*Store, error) { return Open(t.Context(), path) }
	},
	"postgres": func(t *testing.T) database {
		url := postgres.NewDatabase(t)
		return func(worker string) (*Store, error) { return OpenPostgres(t.Context(), url, worker) }
	},
}

func (db database) open(t *testing.T, worker string) *Store {
	t.Helper()
	s := must(db(worker))(t)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// suite is what every engine must do alike.
var suite = map[string]func(*testing.T, *Store){
	"a commit is whole or nothing": commitIsWholeOrNothing,
	"pages list each match once":   pagesListEachMatchOnce,
	"sandboxes":                    sandboxesAreFound,
	"snapshots":                    snapshotsTakeNames,
	"events":                       eventsAreNumberedInOrder,
	"event retention":              oldEventsGoOnceRead,
	"awkward text":                 awkwardTextIsStored,
	"keys and quotas":              keysAndQuotas,
	"admissions":                   admissionsTakeTurns,
	"threads":                      threadsKeepHistory,
	"templates":                    templatesSwap,
	"volumes":                      volumesAndTheirUsers,
	"webhooks":                     webhooksKeepTheirLimit,
	"secrets":                      secretsKeepTheirNamesAndLimit,
	"variables in clear":           variablesInClearAreSealed,
	"connections":                  connectionsAddUpAndAreBounded,
	"bookings":                     bookingsCountOnce,
	"earlier sizes":                earlierSizesAreKept,
	"roll-ups":                     rollUpKeepsTotals,
	"archive entries":              archiveEntriesFollowRecords,
}

func TestSuite(t *testing.T) {
	for engine, create := range engines {
		for name, test := range suite {
			t.Run(engine+"/"+name, func(t *testing.T) { test(t, create(t).open(t, "w1")) })
		}
	}
}

// put stores a sandbox of the store's own worker.
func put(t *testing.T, s *Store, sb sandbox.Sandbox) sandbox.Sandbox {
	t.Helper()
	sb.Owner = sandbox.Owner{Worker: s.Worker(), Fence: 1}
	check(t, s.Apply(t.Context(), Commit{Sandbox: &sb, Labels: true}))
	return sb
}

// together runs work in several goroutines at once, and returns how many succeeded.
func together(count int, work func(i int) error) int {
	var succeeded atomic.Int32
	var group sync.WaitGroup
	for i := range count {
		group.Go(func() {
			if work(i) == nil {
				succeeded.Add(1)
			}
		})
	}
	group.Wait()
	return int(succeeded.Load())
}

func commitIsWholeOrNothing(t *testing.T, s *Store) {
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

func pagesListEachMatchOnce(t *testing.T, s *Store) {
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
	for engine, create := range engines {
		db := create(t)
		check(t, db.open(t, "w1").exec(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (99999, true)`))
		if _, err := db("w1"); err == nil || !strings.Contains(err.Error(), "newer") {
			t.Errorf("%s gave %v, want a refusal", engine, err)
		}
	}
}

// This is how one machine moves into a cluster, and back.
func TestRowsTravelBetweenEngines(t *testing.T) {
	ctx, from := t.Context(), engines["sqlite"](t).open(t, "")
	key := Key{ID: "k", Hash: "h", Team: "t", CreatedAt: instant(1)}
	volume := Volume{ID: "v", Team: "t", Name: "n", SizeBytes: 1 << 40, S3: "s3://bucket", CreatedAt: instant(2)}
	check(t, errors.Join(from.AddKey(ctx, key), from.SetQuota(ctx, "t", Quota{Awake: 3}), from.AddVolume(ctx, volume), from.SetVolumeReady(ctx, "v", true),
		from.SwapTemplate(ctx, "", TemplateRow{ID: "a", Team: "t", Name: "n", Record: []byte("{}")}, nil)))
	for _, engine := range []string{"postgres", "sqlite"} {
		to := engines[engine](t).open(t, "w1")
		for table := range portable {
			var rows []Row
			decoder := json.NewDecoder(bytes.NewReader(must(json.Marshal(must(from.ExportRows(ctx, table))(t)))(t)))
			decoder.UseNumber()
			check(t, decoder.Decode(&rows))
			check(t, errors.Join(to.ImportRows(ctx, table, rows), to.ImportRows(ctx, table, rows)))
		}
		expect(t, engine+"'s keys", must(to.Keys(ctx))(t), []Key{key})
		expect(t, engine+"'s quotas", must(to.Quotas(ctx))(t), map[string]Quota{"t": {Awake: 3}})
		expect(t, engine+"'s volumes", must(to.Volumes(ctx, VolumeFilter{}))(t), []Volume{volume})
		expect(t, engine+"'s templates", must(to.TemplateRecords(ctx))(t), [][]byte{[]byte("{}")})
		from = to
	}
}

// instant is too late for 32 bits, in seconds as in microseconds.
func instant(seconds int) time.Time {
	return time.UnixMicro((3_600_000_000 + int64(seconds)) * 1e6).UTC()
}
