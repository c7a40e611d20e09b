package bench

import (
	"math"
	"math/rand/v2"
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
	P25     float64 `json:"p25Ms"`
	P50     float64 `json:"p50Ms"`
	P75     float64 `json:"p75Ms"`
	P95     float64 `json:"p95Ms"`
	P99     float64 `json:"p99Ms"`

	times samples
}

// Figure is a number worked out from a case's series. Limit and Met are absent if it has no target.
type Figure struct {
	Name  string   `json:"name"`
	Value float64  `json:"value"`
	Unit  string   `json:"unit"`
	Limit *float64 `json:"limit,omitempty"`
	Met   *bool    `json:"met,omitempty"`
	// Spread is absent for a single measurement, or one of too few samples.
	Spread *Spread `json:"spread,omitempty"`
}

// Spread is a figure's 95% confidence interval, found by resampling its two series.
type Spread struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

// Verdict says whether a figure that has a target met it. It is "unclear" if the target lies within the spread.
func (f Figure) Verdict() string {
	switch {
	case f.Spread != nil && f.Spread.Low <= *f.Limit && *f.Limit < f.Spread.High:
		return "unclear"
	case *f.Met:
		return "met"
	}
	return "MISSED"
}

type samples []time.Duration

func (s *samples) time(work func()) { *s = append(*s, timed(work)) }

func (s samples) percentile(p float64) float64 { return milliseconds(nearestRank(s, p)) }

// sizes are in bytes.
type sizes []int64

func (s sizes) median() float64 { return mebibytes(nearestRank(s, 50)) }

// nearestRank is the percentile for which, with fewer than 100 values, p99 is the largest.
func nearestRank[T ~int64](values []T, p float64) T {
	if len(values) == 0 {
		return 0
	}
	rank := int(math.Ceil(p * float64(len(values)) / 100))
	return slices.Sorted(slices.Values(values))[rank-1]
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

func (r *run) series(name string, s samples) Series {
	series := Series{
		Name: name, Samples: len(s), times: s,
		P25: s.percentile(25), P50: s.percentile(50), P75: s.percentile(75), P95: s.percentile(95), P99: s.percentile(99),
	}
	r.result.Series = append(r.result.Series, series)
	return series
}

func (r *run) figure(name string, value float64, unit string) {
	r.result.Figures = append(r.result.Figures, Figure{Name: name, Value: value, Unit: unit})
}

func (r *run) atMost(name string, value, limit float64, unit string) {
	r.result.Figures = append(r.result.Figures, Figure{Name: name, Value: value, Unit: unit, Limit: &limit, Met: new(value <= limit)})
}

// noTarget is the limit of a figure that is only reported.
const noTarget = 0

// ratio compares two medians.
func (r *run) ratio(measured, reference Series, limit float64) {
	r.compare(measured.Name+" / "+reference.Name, measured, reference, quotient(50), limit, "x")
}

// A comparison works a figure out from two series.
type comparison func(measured, reference samples) float64

func quotient(percentile float64) comparison {
	return func(measured, reference samples) float64 {
		return measured.percentile(percentile) / reference.percentile(percentile)
	}
}

func difference(percentile float64) comparison {
	return func(measured, reference samples) float64 {
		return measured.percentile(percentile) - reference.percentile(percentile)
	}
}

func (r *run) compare(name string, measured, reference Series, how comparison, limit float64, unit string) {
	addFigure(r, name, measured.times, reference.times, how, limit, unit)
}

// size reports a median that has no reference.
func (r *run) size(name string, measured sizes, limit float64) {
	addFigure(r, name, measured, measured, func(s, _ sizes) float64 { return s.median() }, limit, "MiB")
}

func addFigure[S ~[]T, T any](r *run, name string, measured, reference S, how func(measured, reference S) float64, limit float64, unit string) {
	value := how(measured, reference)
	if limit == noTarget {
		r.figure(name, value, unit)
	} else {
		r.atMost(name, value, limit, unit)
	}
	r.result.Figures[len(r.result.Figures)-1].Spread = spreadOf(measured, reference, how)
}

func spreadOf[S ~[]T, T any](measured, reference S, how func(measured, reference S) float64) *Spread {
	const fewest, trials, tail = 3, 1000, 25
	if min(len(measured), len(reference)) < fewest {
		return nil
	}
	random := rand.New(rand.NewPCG(0, 0)) // The same samples should give the same spread.
	resample := func(s S) S {
		drawn := make(S, len(s))
		for i := range drawn {
			drawn[i] = s[random.IntN(len(s))]
		}
		return drawn
	}
	values := make([]float64, trials)
	for i := range values {
		values[i] = how(resample(measured), resample(reference))
	}
	slices.Sort(values)
	return &Spread{values[tail], values[trials-1-tail]}
}
