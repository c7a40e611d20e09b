package meter

import (
	"context"
	"maps"
	"slices"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
)

const (
	maxPoints       = 720
	maxStateChanges = store.MaxPage
)

var seriesSteps = []time.Duration{SampleInterval, 15 * time.Second, time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour, 6 * time.Hour}

// Point is a live guest's mean use over one step, which begins at Time.
type Point struct {
	Time time.Time
	// CPUPercent is 100 when all of the sandbox's CPUs are busy.
	CPUPercent  float64
	MemoryBytes int64
	DiskBytes   int64
}

// Stay is a stretch of time in one state.
type Stay struct {
	State    sandbox.State
	From, To time.Time
}

// Timeline is a sandbox's past, oldest first.
type Timeline struct {
	From, To time.Time
	Step     time.Duration
	Points   []Point
	// Stays covers only the last 1,000 events.
	Stays []Stay
}

// Series returns a sandbox's use between two times, oldest first, with no points for the time
// that it was hibernated. Zero times mean its creation and now.
func (m *Meter) Series(ctx context.Context, ref string, from, to time.Time) ([]Point, error) {
	timeline, _, err := m.series(ctx, ref, from, to)
	return timeline.Points, err
}

// Timeline returns a sandbox's Series, and its states, from a time until now.
func (m *Meter) Timeline(ctx context.Context, ref string, from time.Time) (Timeline, error) {
	timeline, account, err := m.series(ctx, ref, from, time.Time{})
	if err != nil {
		return Timeline{}, err
	}
	events, err := m.opts.Store.Events(ctx, sandbox.EventFilter{
		SandboxID: account.SandboxID, Since: timeline.From, Limit: maxStateChanges, Newest: true,
	})
	if err != nil {
		return Timeline{}, err
	}
	stay := Stay{State: account.State, From: timeline.From}
	if len(events) > 0 {
		stay.State = events[0].From
	}
	if len(events) == maxStateChanges {
		stay.From = events[0].Time
	}
	leave := func(at time.Time, next sandbox.State) {
		stay.To = at
		if stay.State != "" && stay.State != sandbox.Deleted && at.After(stay.From) {
			timeline.Stays = append(timeline.Stays, stay)
		}
		stay = Stay{State: next, From: at}
	}
	for _, event := range events {
		if event.From != event.To {
			leave(event.Time, event.To)
		}
	}
	leave(timeline.To, "")
	return timeline, nil
}

func (m *Meter) series(ctx context.Context, ref string, from, to time.Time) (Timeline, store.Account, error) {
	account, err := m.find(ctx, sandbox.ActorOf(ctx).Team, ref)
	if err != nil {
		return Timeline{}, account, err
	}
	m.refresh(ctx, account.SandboxID)
	timeline := Timeline{From: later(from, account.CreatedAt), To: m.now().Add(instant)}
	if !to.IsZero() {
		timeline.To = earlier(to, timeline.To)
	}
	if account.State == sandbox.Deleted && account.StateSince.After(timeline.From) {
		timeline.To = earlier(account.StateSince.Add(instant), timeline.To)
	}
	timeline.Step = stepFor(timeline.To.Sub(timeline.From))
	accounts, spans, err := m.opts.Store.Usage(ctx, store.UsageFilter{
		SandboxID: account.SandboxID, From: timeline.From, To: timeline.To, Step: timeline.Step,
	})
	if err != nil || len(accounts) == 0 {
		return timeline, account, err
	}
	account = accounts[0]
	sums := map[time.Time]store.Amounts{}
	for _, span := range append(spans, openSpans(account, timeline.To)...) {
		for bucket, piece := range divide(span, timeline.From, timeline.To, timeline.Step) {
			sum := sums[bucket]
			add(&sum, piece)
			sums[bucket] = sum
		}
	}
	for _, bucket := range slices.SortedFunc(maps.Keys(sums), time.Time.Compare) {
		if sum := sums[bucket]; sum.SampledSeconds > 0 {
			timeline.Points = append(timeline.Points, pointOf(account.At(bucket), later(bucket, timeline.From), sum))
		}
	}
	return timeline, account, nil
}

func pointOf(account store.Account, at time.Time, sum store.Amounts) Point {
	point := Point{
		Time:        at,
		CPUPercent:  min(100*ratio(sum.CPUSeconds, sum.SampledSeconds*float64(account.CPUs)), 100),
		MemoryBytes: int64(sum.ResidentByteSeconds / sum.SampledSeconds),
		DiskBytes:   int64(ratio(sum.AwakeByteSeconds+sum.AsleepByteSeconds, sum.RunningSeconds+asleepSeconds(sum))),
	}
	if point.DiskBytes == 0 { // The step ended before the disk was first sized.
		point.DiskBytes = account.StoredBytes
	}
	return point
}

func stepFor(length time.Duration) time.Duration {
	for _, step := range seriesSteps {
		if length/step <= maxPoints {
			return step
		}
	}
	return (length / maxPoints).Truncate(day) + day
}
