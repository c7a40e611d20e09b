package meter

import (
	"os"
	"strings"
	"testing"
	"time"

	"torpor/internal/sandbox"
)

func TestRowsShareTheBill(t *testing.T) {
	w := newWorld(t)
	card := "version = 1\n[[card]]\nname = 'ours'\nper_vcpu_hour = 3\nper_busy_vcpu_hour = 3600\nper_stored_gib_month = 720\nfree_stored_gib = 1"
	w.must(os.WriteFile(w.meter.opts.RatesFile, []byte(card), 0o600))
	w.create("a", "red", nil)
	w.create("b", "red", nil)
	w.tick(0)
	w.burn("a", 10*time.Second)
	w.tick(20 * time.Second)
	w.change("a", sandbox.EventHibernate, sandbox.Hibernated)
	w.change("b", sandbox.EventHibernate, sandbox.Hibernated)
	w.tick(3 * day)

	report := w.report(Query{})
	if report.Cost.Bills[0].Storage == 0 {
		t.Fatal("storage is free, although the two together hold more than the allowance")
	}
	w.near("what the busy one costs more", report.Rows[0].Costs["ours"]-report.Rows[1].Costs["ours"], 10)
	for _, by := range []string{BySandbox, ByTeam, ByDay} {
		report, sum := w.report(Query{By: by}), 0.0
		for _, row := range report.Rows {
			sum += row.Costs["ours"]
		}
		w.near("the rows by "+by, sum, report.Cost.Bills[0].Total)
	}
}

func TestBrokenRatesAreExplainedToTheOperatorAlone(t *testing.T) {
	w := newWorld(t)
	w.must(os.WriteFile(w.meter.opts.RatesFile, []byte("version = 1\n[[card]]\nname = 'ours'\nper_fortnight = 3"), 0o600))
	if told := w.report(Query{}).CostProblem; !strings.Contains(told, "per_fortnight") || strings.Contains(told, w.dir) {
		t.Errorf("the operator is told %q", told)
	}
	report, err := w.meter.Report(sandbox.WithActor(t.Context(), sandbox.Actor{Team: "red"}), Query{})
	w.must(err)
	if report.CostProblem == "" || strings.Contains(report.CostProblem, "per_fortnight") {
		t.Errorf("a team is told %q", report.CostProblem)
	}
}
