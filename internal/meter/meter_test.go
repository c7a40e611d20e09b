package meter

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/sandbox"
	"torpor/internal/store"
)

// world is a real store, with a clock and guests that the test moves by hand.
type world struct {
	testing.TB
	dir     string
	store   *store.Store
	meter   *Meter
	now     time.Time
	guests  map[string]sandbox.Sample
	records map[string]sandbox.Sandbox
	disk    int64
	reads   int
}

func newWorld(t testing.TB) *world {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	w := &world{
		TB: t, dir: t.TempDir(), now: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC),
		guests: map[string]sandbox.Sample{}, records: map[string]sandbox.Sandbox{}, disk: units.GiB,
	}
	var err error
	w.store, err = store.Open(t.Context(), filepath.Join(w.dir, "db"))
	w.must(err)
	t.Cleanup(func() { _ = w.store.Close() })
	w.restart()
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// restart drops the meter as kill -9 would, and opens another.
func (w *world) restart() {
	var err error
	w.meter, err = Open(w.Context(), Options{
		Store: w.store, Log: slog.New(slog.DiscardHandler), RatesFile: filepath.Join(w.dir, "rates.toml"),
		Finals:    &Finals{},
		Now:       func() time.Time { return w.now },
		DiskBytes: func(string) (int64, error) { return w.disk, nil },
		Samples: func(wanted func(string) bool) (samples []sandbox.Sample) {
			for _, sample := range w.guests {
				if wanted(sample.ID) {
					samples = append(samples, sample)
					w.reads++
				}
			}
			return samples
		},
	})
	w.must(err)
}

func (w *world) create(id, team string, labels map[string]string) {
	w.records[id] = sandbox.Sandbox{
		ID: id, Team: team, Labels: labels, CreatedAt: w.now, Saved: sandbox.Saved{Disk: id},
		Resources: sandbox.Resources{CPUs: 2, MemoryBytes: 512 * units.MiB},
	}
	w.change(id, sandbox.EventCreate, sandbox.Running)
}

func (w *world) change(id string, kind sandbox.EventType, to sandbox.State) {
	sb := w.records[id]
	commit := store.Commit{Sandbox: &sb, Labels: true, Events: []sandbox.Event{{
		Time: w.now, SandboxID: id, Team: sb.Team, Type: kind, From: sb.State, To: to, Duration: 100 * time.Millisecond,
	}}}
	if to == sandbox.Deleted {
		commit.Sandbox, commit.DeleteSandbox = nil, id
	}
	if sb.State.Live() && !to.Live() {
		w.meter.opts.Finals.addAt(w.guests[id], w.now)
		delete(w.guests, id)
	} else if !sb.State.Live() && to.Live() {
		w.guests[id] = sandbox.Sample{ID: id, Team: sb.Team, Instance: sandbox.NewID("i"), Since: w.now, MemoryBytes: 100 * units.MiB}
	}
	sb.State = to
	w.records[id] = sb
	w.must(w.store.Apply(w.Context(), commit))
}

func (w *world) burn(id string, cpu time.Duration) {
	sample := w.guests[id]
	sample.CPU += cpu
	w.guests[id] = sample
}

// tick lets time pass, and then runs one round as Run would.
func (w *world) tick(d time.Duration) {
	w.now = w.now.Add(d)
	w.must(w.meter.round(w.Context()))
}

func (w *world) system() context.Context { return sandbox.AsSystem(w.Context()) }

func (w *world) as(team string) context.Context {
	return sandbox.WithActor(w.Context(), sandbox.Actor{Team: team})
}

func (w *world) report(query Query) Report {
	w.Helper()
	report, err := w.meter.Report(w.system(), query)
	w.must(err)
	return report
}

// spans counts stored rows: a step of one microsecond merges next to none.
func (w *world) spans() int {
	_, spans, err := w.store.Usage(w.Context(), store.UsageFilter{From: time.Unix(0, 0), To: w.now.Add(day), Step: instant})
	w.must(err)
	return len(spans)
}

func (w *world) near(what string, got, want float64) {
	w.Helper()
	if math.Abs(got-want) > 1e-5*max(want, 1) {
		w.Errorf("%s = %v, want %v", what, got, want)
	}
}

func TestAWholeLifeIsCountedAndOutlivesTheSandbox(t *testing.T) {
	w := newWorld(t)
	w.create("a", "red", nil)
	w.tick(0)
	w.burn("a", 10*time.Second)
	w.tick(20 * time.Second)
	w.change("a", sandbox.EventPause, sandbox.Paused)
	w.tick(30 * time.Second)
	w.change("a", sandbox.EventHibernate, sandbox.Hibernated)
	w.tick(time.Hour)
	w.change("a", sandbox.EventWake, sandbox.Running)
	w.burn("a", 5*time.Second)
	w.now = w.now.Add(5 * time.Second)
	w.change("a", sandbox.EventDelete, sandbox.Deleted)
	w.tick(day)

	total := w.report(Query{}).Total
	w.near("CPU", total.CPUSeconds, 15)
	w.near("running", total.RunningSeconds, 25)
	w.near("paused", total.PausedSeconds, 30)
	w.near("hibernated", total.HibernatedSeconds, 3600)
	w.near("duty cycle", total.DutyCycle(), 0.3)
	w.near("provisioned", total.ProvisionedByteSeconds, float64(55*512*units.MiB))
	w.near("resident", total.ResidentByteSeconds, float64(55*100*units.MiB))
	w.near("stored asleep", total.AsleepByteSeconds, float64(3630*units.GiB))
	w.near("wake time", total.WakeSeconds, 0.1)
	if total.Creations != 1 || total.Wakes != 1 || total.StoredBytes != 0 {
		t.Errorf("total = %+v, want one creation, one wake and nothing stored", total)
	}
	w.near("by the second", w.report(Query{}).Cost.Bills[0].Total*1e6, 25*30.25)
}

func TestASandboxThatTheMeterNeverSawAliveIsCounted(t *testing.T) {
	w := newWorld(t)
	w.create("a", "red", map[string]string{"job": "x"})
	w.burn("a", 300*time.Millisecond)
	w.now = w.now.Add(400 * time.Millisecond)
	w.change("a", sandbox.EventDelete, sandbox.Deleted)
	rows := w.report(Query{By: ByLabel + "job"}).Rows
	if len(rows) != 1 || rows[0].Key != "x" {
		t.Fatalf("rows = %+v", rows)
	}
	w.near("CPU", rows[0].CPUSeconds, 0.3)
	w.near("running", rows[0].RunningSeconds, 0.4)
}

func TestRestartsNeitherLoseNorDouble(t *testing.T) {
	w := newWorld(t)
	w.create("a", "red", nil)
	for i := range 10 {
		w.burn("a", time.Second)
		if i%2 == 0 {
			w.tick(SampleInterval)
		} else {
			w.now = w.now.Add(SampleInterval)
		}
		w.restart()
	}
	total := w.report(Query{}).Total
	w.near("CPU", total.CPUSeconds, 10)
	w.near("running", total.RunningSeconds, 50)
	w.near("creations", float64(total.Creations), 1)
}

func TestALateSampleOfAnEndedGuestAddsNothing(t *testing.T) {
	w := newWorld(t)
	w.create("a", "red", nil)
	w.burn("a", time.Second)
	stale := w.guests["a"]
	w.burn("a", time.Second)
	w.change("a", sandbox.EventHibernate, sandbox.Hibernated)
	w.change("a", sandbox.EventWake, sandbox.Running)
	w.burn("a", time.Second)
	w.tick(SampleInterval)
	w.guests["stale"] = stale
	w.tick(SampleInterval)
	w.near("CPU", w.report(Query{}).Total.CPUSeconds, 3)
}

func TestAFailedRoundIsMadeUpFor(t *testing.T) {
	w := newWorld(t)
	w.create("a", "red", nil)
	w.tick(SampleInterval)
	w.burn("a", time.Second)
	w.change("a", sandbox.EventHibernate, sandbox.Hibernated)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := w.meter.sampleAll(cancelled, true); !errors.Is(err, context.Canceled) {
		t.Fatalf("sampleAll = %v, want it cancelled", err)
	}
	w.near("CPU", w.report(Query{}).Total.CPUSeconds, 1)
}

func TestSleepersCostFewWrites(t *testing.T) {
	w := newWorld(t)
	w.create("cold", "red", nil)
	w.change("cold", sandbox.EventHibernate, sandbox.Hibernated)
	w.tick(SampleInterval)
	before := w.spans()
	for range 120 {
		w.tick(SampleInterval)
		w.report(Query{})
	}
	if after := w.spans(); after != before {
		t.Errorf("a hibernated sandbox added %d spans", after-before)
	}
	w.near("hibernated", w.report(Query{}).Total.HibernatedSeconds, 605)

	w.create("warm", "red", nil)
	w.change("warm", sandbox.EventPause, sandbox.Paused)
	w.tick(SampleInterval)
	before, w.reads = w.spans(), 0
	for range 120 {
		w.tick(SampleInterval)
	}
	if added := w.spans() - before; added != 10 || w.reads != 10 {
		t.Errorf("a paused sandbox added %d spans in 10 minutes and was read %d times, want one a minute", added, w.reads)
	}
}

func TestWorkAfterAPauseIsNotSpreadOverIt(t *testing.T) {
	w := newWorld(t)
	w.create("a", "red", nil)
	w.change("a", sandbox.EventPause, sandbox.Paused)
	w.tick(SampleInterval)
	w.tick(40 * time.Second)
	woke := w.now
	w.change("a", sandbox.EventWake, sandbox.Running)
	w.burn("a", 2*time.Second)
	w.now = w.now.Add(2 * time.Second)
	w.change("a", sandbox.EventPause, sandbox.Paused)
	w.tick(time.Second)
	w.near("before the wake", w.report(Query{To: woke}).Total.CPUSeconds, 0)
	w.near("after it", w.report(Query{From: woke}).Total.CPUSeconds, 2)
	w.near("resident", w.report(Query{}).Total.ResidentByteSeconds, float64(48*100*units.MiB))
}

func TestAnOutageIsNotTimeAwake(t *testing.T) {
	w := newWorld(t)
	w.create("a", "red", nil)
	w.tick(time.Minute)
	w.now = w.now.Add(day)
	w.change("a", sandbox.EventMemoryLost, sandbox.Hibernated)
	delete(w.guests, "a")
	w.restart()
	total := w.report(Query{}).Total
	w.near("running", total.RunningSeconds, (time.Minute + SampleInterval).Seconds())
	w.near("wall time", total.WallSeconds(), (time.Minute + day).Seconds())
}

func TestDaysAndRangesDivideLongSleeps(t *testing.T) {
	w := newWorld(t)
	start := w.now
	w.create("a", "red", nil)
	w.change("a", sandbox.EventHibernate, sandbox.Hibernated)
	w.tick(2 * day)
	for _, booked := range []bool{false, true} {
		if booked {
			w.change("a", sandbox.EventDelete, sandbox.Deleted)
		}
		var got []string
		for _, row := range w.report(Query{By: ByDay}).Rows {
			got = append(got, fmt.Sprintf("%s %.0fh %d", row.Key, row.HibernatedSeconds/3600, row.Creations))
		}
		if want := []string{"2026-03-01 12h 1", "2026-03-02 24h 0", "2026-03-03 12h 0"}; !slices.Equal(got, want) {
			t.Errorf("booked %v: days = %q, want %q", booked, got, want)
		}
		w.near("one hour", w.report(Query{From: start.Add(time.Hour), To: start.Add(2 * time.Hour)}).Total.HibernatedSeconds, 3600)
	}
}

func TestRollUpsKeepEachDaysTotals(t *testing.T) {
	w := newWorld(t)
	w.now = w.now.Add(11*time.Hour + 50*time.Minute + time.Second)
	w.create("a", "red", nil)
	for range 240 {
		w.burn("a", time.Second)
		w.tick(SampleInterval)
	}
	w.change("a", sandbox.EventDelete, sandbox.Deleted)
	want, spans := w.report(Query{By: ByDay}).Rows, w.spans()
	for _, tier := range tiers {
		w.now = w.now.Add(tier.age + tier.step + time.Hour)
		w.must(w.meter.rollUp(t.Context()))
		if w.spans() > spans {
			t.Errorf("rolling up to %v went from %d spans to %d", tier.step, spans, w.spans())
		}
		spans = w.spans()
		for i, row := range w.report(Query{By: ByDay}).Rows {
			w.near("CPU on "+row.Key, row.CPUSeconds, want[i].CPUSeconds)
			w.near("running on "+row.Key, row.RunningSeconds, want[i].RunningSeconds)
		}
	}
	cursors, err := w.store.Cursors(t.Context())
	if len(want) != 2 || spans > 6 || len(cursors) != 0 || err != nil {
		t.Errorf("%d days are left in %d spans, with %d cursors (%v)", len(want), spans, len(cursors), err)
	}
}

func TestTeamsSeeOnlyTheirOwn(t *testing.T) {
	w := newWorld(t)
	w.create("red1", "red", nil)
	w.create("blue1", "blue", nil)
	w.change("blue1", sandbox.EventPause, sandbox.Paused)
	w.change("blue1", sandbox.EventWake, sandbox.Running)
	w.tick(SampleInterval)

	if report, err := w.meter.Report(w.as("red"), Query{By: ByTeam}); err != nil || len(report.Rows) != 1 || report.Rows[0].Key != "red" {
		t.Errorf("red's report = %+v, %v", report.Rows, err)
	}
	if report, err := w.meter.Report(w.as("red"), Query{Sandbox: "blue1"}); sandbox.KindOf(err) != sandbox.NotFound {
		t.Errorf("red's report on blue's sandbox = %+v, %v", report.Rows, err)
	}
	for _, ctx := range []context.Context{w.as("red"), t.Context()} {
		if _, err := w.meter.Report(ctx, Query{Team: "blue"}); sandbox.KindOf(err) != sandbox.Forbidden {
			t.Errorf("report on blue: %v", err)
		}
		if _, err := w.meter.Series(ctx, "blue1", time.Time{}, time.Time{}); sandbox.KindOf(err) != sandbox.NotFound {
			t.Errorf("series of blue's sandbox: %v", err)
		}
	}
	if _, err := w.meter.Report(t.Context(), Query{}); sandbox.KindOf(err) != sandbox.Forbidden {
		t.Errorf("report with no actor: %v", err)
	}

	scrape := func(ctx context.Context) string {
		response := httptest.NewRecorder()
		w.meter.ServeMetrics(response, httptest.NewRequestWithContext(ctx, http.MethodGet, "/metrics", nil))
		return response.Body.String()
	}
	if text := scrape(w.as("red")); strings.Contains(text, "blue") || strings.Contains(text, "go_") || !strings.Contains(text, `torpor_sandboxes{state="running",team="red"} 1`) {
		t.Errorf("red's scrape:\n%s", text)
	}
	if text := scrape(w.system()); strings.Contains(text, "blue1") || !strings.Contains(text, `torpor_wake_duration_seconds_bucket{from="paused",team="blue",le="0.1"} 1`) {
		t.Errorf("the operator's scrape:\n%s", text)
	}
}

func TestTimeline(t *testing.T) {
	w := newWorld(t)
	w.create("a", "red", nil)
	w.now = w.now.Add(10 * time.Millisecond)
	points, err := w.meter.Series(w.as("red"), "a", time.Time{}, time.Time{})
	if err != nil || len(points) != 1 || points[0].DiskBytes != units.GiB || points[0].MemoryBytes/units.MiB < 99 {
		t.Fatalf("points just after creation = %+v, %v", points, err)
	}
	w.tick(SampleInterval - 10*time.Millisecond)
	w.tick(SampleInterval)
	w.burn("a", 5*time.Second)
	w.now = w.now.Add(SampleInterval)
	w.change("a", sandbox.EventHibernate, sandbox.Hibernated)
	w.tick(time.Minute)

	timeline, err := w.meter.Timeline(w.as("red"), "a", time.Time{})
	w.must(err)
	if len(timeline.Points) != 3 || len(timeline.Stays) != 2 || timeline.Stays[1].State != sandbox.Hibernated {
		t.Fatalf("timeline = %+v", timeline)
	}
	w.near("idle step", timeline.Points[1].CPUPercent, 0)
	w.near("busy step", timeline.Points[2].CPUPercent, 50)
	w.near("first stay", timeline.Stays[0].To.Sub(timeline.Stays[0].From).Seconds(), 15)

	recent, err := w.meter.Timeline(w.as("red"), "a", w.now.Add(-time.Second))
	if err != nil || len(recent.Points) != 0 || len(recent.Stays) != 1 || recent.Stays[0].State != sandbox.Hibernated {
		t.Errorf("the last second = %+v, %v", recent, err)
	}

	w.change("a", sandbox.EventDelete, sandbox.Deleted)
	w.tick(time.Hour)
	timeline, err = w.meter.Timeline(w.as("red"), "a", time.Time{})
	w.must(err)
	w.near("length once it is deleted", timeline.To.Sub(timeline.From).Seconds(), 75)
}

func TestStoredBytesFollowDisksAndSnapshots(t *testing.T) {
	w := newWorld(t)
	w.create("a", "red", nil)
	w.create("b", "blue", nil)
	w.tick(SampleInterval)
	w.disk = 2 * units.GiB
	w.tick(measureInterval)
	w.must(w.store.Apply(t.Context(), store.Commit{Snapshot: &sandbox.Snapshot{
		ID: "snap", Team: "red", Reason: sandbox.ReasonUser, Saved: sandbox.Saved{Disk: "d", Memory: "m", MemoryBytes: units.GiB},
	}}))
	if got, err := StoredBytes(t.Context(), w.store, w.meter.opts.DiskBytes, "red"); got != 5*units.GiB || err != nil {
		t.Errorf("StoredBytes = %s, %v, want 5GiB", units.FormatSize(got), err)
	}
}

func TestStoredBytesIncludeWhatIsNotBooked(t *testing.T) {
	w := newWorld(t)
	w.create("booked", "red", nil)
	w.create("deleted", "red", nil)
	w.tick(SampleInterval)
	w.disk = 2 * units.GiB
	w.create("new", "red", nil)
	w.change("deleted", sandbox.EventDelete, sandbox.Deleted)
	if got, err := StoredBytes(t.Context(), w.store, w.meter.opts.DiskBytes, "red"); got != 3*units.GiB || err != nil {
		t.Errorf("StoredBytes = %s, %v, want 3GiB", units.FormatSize(got), err)
	}
}

func TestEditedRatesApplyAtOnce(t *testing.T) {
	w := newWorld(t)
	w.create("a", "red", nil)
	w.tick(time.Hour)
	w.must(os.WriteFile(w.meter.opts.RatesFile, []byte("version = 1\n[[card]]\nname = 'ours'\nper_vcpu_hour = 3"), 0o600))
	w.near("an hour", w.report(Query{}).Cost.Bills[0].Total, 6)
}

func TestEndedGuestsAreForgottenAfterAFailure(t *testing.T) {
	w := newWorld(t)
	w.create("a", "t", nil)
	w.tick(SampleInterval)
	w.change("a", sandbox.EventHibernate, sandbox.Hibernated)
	w.tick(SampleInterval)
	w.tick(2 * cursorRetention)
	db, err := sql.Open("sqlite", filepath.Join(w.dir, "db"))
	w.must(err)
	defer db.Close()
	_, err = db.ExecContext(t.Context(), `CREATE TRIGGER refuse BEFORE DELETE ON usage_cursors BEGIN SELECT RAISE(ABORT, 'refused'); END`)
	w.must(err)
	if w.meter.forgetEndedGuests(t.Context()) == nil {
		t.Fatal("the delete was not refused")
	}
	_, err = db.ExecContext(t.Context(), `DROP TRIGGER refuse`)
	w.must(errors.Join(err, w.meter.forgetEndedGuests(t.Context())))
	if cursors, err := w.store.Cursors(t.Context()); err != nil || len(cursors) > 0 {
		t.Errorf("the cursors %v remain (%v)", cursors, err)
	}
}
