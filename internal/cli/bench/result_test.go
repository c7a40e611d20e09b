package bench

import (
	"testing"
	"time"
)

func TestPercentilesAreByNearestRank(t *testing.T) {
	var s samples
	for i := 200; i > 0; i-- {
		s = append(s, time.Duration(i)*time.Millisecond)
	}
	var r run
	if got, want := r.series("all", s), (Series{"all", 200, 100, 190, 198}); got != want {
		t.Errorf("series() = %+v, want %+v", got, want)
	}
	if got, want := r.series("few", s[:3]), (Series{"few", 3, 199, 200, 200}); got != want {
		t.Errorf("series() = %+v, want %+v", got, want)
	}
}

func TestARatioPastItsLimitIsMissed(t *testing.T) {
	var r run
	r.ratio(Series{P50: 3}, Series{P50: 4}, 0.75)
	r.ratio(Series{P50: 3.1}, Series{P50: 4}, 0.75)
	if met, missed := *r.result.Figures[0].Met, !*r.result.Figures[1].Met; !met || !missed {
		t.Errorf("met = %t and missed = %t, want both", met, missed)
	}
}
