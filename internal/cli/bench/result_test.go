package bench

import (
	"testing"
	"time"
)

func between(first, last int) (s samples) {
	for i := last; i >= first; i-- {
		s = append(s, time.Duration(i)*time.Millisecond)
	}
	return s
}

func TestPercentilesAreByNearestRank(t *testing.T) {
	var r run
	for first, want := range map[int][5]float64{1: {50, 100, 150, 190, 198}, 198: {198, 199, 200, 200, 200}} {
		s := r.series("", between(first, 200))
		if got := [5]float64{s.P25, s.P50, s.P75, s.P95, s.P99}; got != want {
			t.Errorf("percentiles from %d = %v, want %v", first, got, want)
		}
	}
}

func TestAVerdictAllowsForTheSpread(t *testing.T) {
	for _, test := range []struct {
		measured, reference samples
		want                string
	}{
		{between(75, 75), between(100, 100), "met"},
		{between(76, 76), between(100, 100), "MISSED"},
		{between(60, 70), between(95, 105), "met"},
		{between(70, 80), between(95, 105), "unclear"},
		{between(80, 90), between(95, 105), "MISSED"},
	} {
		var r run
		r.ratio(r.series("", test.measured), r.series("", test.reference), 0.75)
		figure := r.result.Figures[0]
		if figure.Verdict() != test.want || (figure.Spread == nil) != (len(test.measured) == 1) {
			t.Errorf("%.2f with the spread %v is %s, want %s", figure.Value, figure.Spread, figure.Verdict(), test.want)
		}
	}
}

func TestASizeHasASpreadToo(t *testing.T) {
	var r run
	r.size("", sizes{30 << 20, 10 << 20, 20 << 20}, 25)
	if figure := r.result.Figures[0]; figure.Value != 20 || *figure.Spread != (Spread{10, 30}) || figure.Verdict() != "unclear" {
		t.Errorf("%v MiB with the spread %v is %s, want 20, from 10 to 30, and unclear", figure.Value, figure.Spread, figure.Verdict())
	}
}
