package meter_test

import (
	"encoding/csv"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"torpor/test/harness"
)

// team returns a client of the shared server that sees nothing of the other tests.
func team(t *testing.T, name string) *harness.Server {
	t.Helper()
	s := harness.Shared(t)
	return s.As(s.CLI(t, "key", "create", "--team", name))
}

func readCSV(t *testing.T, s *harness.Server, args ...string) [][]string {
	t.Helper()
	records, err := csv.NewReader(strings.NewReader(s.CLI(t, append([]string{"usage", "--csv"}, args...)...))).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	return records
}

func keys(records [][]string) (column []string) {
	for _, record := range records[1:] {
		column = append(column, record[0])
	}
	slices.Sort(column)
	return column
}

func TestUsageMatchesTheEventsAndOutlivesTheSandbox(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	id := s.Create(t, "--name", "brief", "--auto-pause", "never")
	s.Exec(t, id, "head -c 20M /dev/urandom > data")
	for _, command := range []string{"pause", "resume", "hibernate"} {
		s.CLI(t, command, id)
	}
	if stored := usage(t, s, id).Number("total.storedBytes") / (1 << 20); stored < 20 || stored > 100 {
		t.Errorf("20 MiB of files and a small memory image are stored as %.1f MiB", stored)
	}
	s.CLI(t, "resume", id)
	s.CLI(t, "rm", id)
	s.Restart(t)

	want, events := map[string]float64{}, s.Events(t, id)
	for i, event := range events[1:] {
		want[event.String("from")+"Seconds"] += event.Time("time").Sub(events[i].Time("time")).Seconds()
		if event.String("type") == "wake" {
			want["wakeSeconds"] += event.Number("durationMs") / 1000
		}
	}
	want["wakes"], want["creations"], want["storedBytes"] = 2, 1, 0
	report := usage(t, s, "brief")
	for field, value := range want {
		wantNear(t, field, report.Number("total."+field), value, 0.001)
	}
	if len(want) != 7 || report.Number("total.cpuSeconds") <= 0 || report.Number("total.storedByteSeconds") <= 0 {
		t.Errorf("events gave %v, and the report is %v", want, report)
	}

	var priced struct{ Bills []harness.Object }
	s.JSON(t, &priced, "cost", "brief")
	const perSecond = 2*0.000014 + 2*0.0000045
	wantNear(t, "seconds billed by the second", priced.Bills[0].Number("total")/perSecond, want["runningSeconds"], 0.001)

	rates := filepath.Join(s.Data, "rates.toml")
	if err := os.WriteFile(rates, []byte("version = 1\n[[card]]\nname = 'ours'\nper_busy_vcpu_hour = 3600\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{{"cost"}, {"cost", "--rates", rates}} {
		s.JSON(t, &priced, args...)
		wantNear(t, "dollars at one a busy second", priced.Bills[0].Number("total"), report.Number("total.cpuSeconds"), 1e-6)
	}

	if err := os.WriteFile(rates, []byte("version = 1\n[[card]]\nname = 'ours'\nper_hour = 1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	s.Restart(t)
	s.Fails(t, "rate cards cannot be read", "cost")
	if got := usage(t, s).Number("total.creations"); got != 1 || !strings.Contains(s.Log(), "card.per_hour") {
		t.Errorf("with a slip in the rate cards, usage shows %v creations, or the log does not name the slip", got)
	}
}

func TestGroupsAndSpreadsheets(t *testing.T) {
	t.Parallel()
	const formula = `=SUM(1,"2")`
	red, blue := team(t, "red"), team(t, "blue")
	first := red.Create(t, "--label", "project="+formula)
	second := red.Create(t, "--label", "project=größe")
	other := blue.Create(t, "--label", "project=größe")

	for _, c := range []struct {
		client *harness.Server
		args   []string
		want   []string
	}{
		{red, nil, slices.Sorted(slices.Values([]string{first, second}))},
		{red, []string{"--by", "team"}, []string{"red"}},
		{red, []string{"--by", "label:project"}, []string{"'" + formula, "größe"}},
		{red, []string{"--label", "project=größe"}, []string{second}},
		{red, []string{"--until", "1d"}, nil},
		{harness.Shared(t), []string{"--by", "team", "--label", "project=größe"}, []string{"blue", "red"}},
		{harness.Shared(t), []string{"--team", "blue"}, []string{other}},
	} {
		if got := keys(readCSV(t, c.client, c.args...)); !slices.Equal(got, c.want) {
			t.Errorf("usage %q has the rows %q, want %q", c.args, got, c.want)
		}
	}
	created := red.Inspect(t, first).Time("createdAt").UTC().Format(time.DateOnly)
	if days := keys(readCSV(t, red, "--by", "day")); !slices.Contains(days, created) {
		t.Errorf("the days are %q, want %s among them", days, created)
	}
	if table := red.CLI(t, "usage"); !strings.Contains(table, first) || !strings.Contains(table, "TOTAL") {
		t.Errorf("the table:\n%s", table)
	}

	red.Fails(t, "only its own team", "usage", "--team", "blue")
	red.Fails(t, "never was a sandbox", "usage", other)
	red.Fails(t, "label:KEY", "usage", "--by", "label")
	red.Fails(t, "must end after it begins", "usage", "--since", "1h", "--until", "2h")
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	s := team(t, "scraped")
	id := s.Create(t, "--name", "unlisted", "--auto-pause", "never")
	for _, command := range []string{"pause", "resume", "pause", "resume", "hibernate", "resume"} {
		s.CLI(t, command, id)
	}
	scrape := func(client *harness.Server) string { return client.HTTP(t, http.MethodGet, "/metrics", nil).Body }
	own, all := scrape(s), scrape(harness.Shared(t))
	for _, line := range []string{
		"# TYPE torpor_wake_duration_seconds histogram\n",
		`torpor_wake_duration_seconds_bucket{from="paused",team="scraped",le="+Inf"} 2` + "\n",
		`torpor_wake_duration_seconds_count{from="hibernated",team="scraped"} 1` + "\n",
		`torpor_create_duration_seconds_count{team="scraped"} 1` + "\n",
		`torpor_sandboxes{state="running",team="scraped"} 1` + "\n",
		`torpor_cpu_seconds_total{team="scraped"} `,
	} {
		if !strings.Contains(own, line) || !strings.Contains(all, line) {
			t.Errorf("no %q in:\n%s", line, own)
		}
	}
	if strings.Contains(all, id) || strings.Contains(all, "unlisted") || !strings.Contains(all, "process_resident_memory_bytes") {
		t.Errorf("the operator's scrape names a sandbox, or leaves out the server:\n%s", all)
	}
	if stranger := scrape(team(t, "stranger")); strings.Contains(stranger, "scraped") || strings.Contains(stranger, "process_") {
		t.Errorf("another team's scrape:\n%s", stranger)
	}
	if status := s.As("").HTTP(t, http.MethodGet, "/metrics", nil).Status; status != http.StatusUnauthorized {
		t.Errorf("with no key: %d", status)
	}
}
