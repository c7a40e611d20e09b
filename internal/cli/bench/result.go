package bench

import (
	"math"
	"slices"
	"time"
)

// Result is what one case found.
type Result struct {
	Case    string   `json:"case"`
	Series  []Series `json:"series"`
	Figures []Figure `json:"figures"`
}

// Series sums up the times that one action took, in milliseconds.
type Series struct {
	Name    string  `json:"name"`
	Samples int     `json:"samples"`
	P50     float64 `json:"p50Ms"`
	P95     float64 `json:"p95Ms"`
	P99     float64 `json:"p99Ms"`
}

// Figure is a number worked out from a case's series. Limit and Met are absent if it has no target.
type Figure struct {
	Name  string   `json:"name"`
	Value float64  `json:"value"`
	Unit  string   `json:"unit"`
	Limit *float64 `json:"limit,omitempty"`
	Met   *bool    `json:"met,omitempty"`
}

type samples []time.Duration

func (s *samples) time(work func()) { *s = append(*s, timed(work)) }

// percentile uses the nearest rank, so with fewer than 100 samples p99 is the largest.
func (s samples) percentile(p float64) float64 {
	if len(s) == 0 {
		return 0
	}
	rank := int(math.Ceil(p * float64(len(s)) / 100))
	return milliseconds(slices.Sorted(slices.Values(s))[rank-1])
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

func (r *run) series(name string, s samples) Series {
	series := Series{Name: name, Samples: len(s), P50: s.percentile(50), P95: s.percentile(95), P99: s.percentile(99)}
	r.result.Series = append(r.result.Series, series)
	return series
}

func (r *run) figure(name string, value float64, unit string) {
	r.result.Figures = append(r.result.Figures, Figure{Name: name, Value: value, Unit: unit})
}

func (r *run) atMost(name string, value, limit float64, unit string) {
	r.result.Figures = append(r.result.Figures, Figure{Name: name, Value: value, Unit: unit, Limit: &limit, Met: new(value <= limit)})
}

// ratio compares two medians.
func (r *run) ratio(measured, reference Series, limit float64) {
	r.atMost(measured.Name+" / "+reference.Name, measured.P50/reference.P50, limit, "x")
}
