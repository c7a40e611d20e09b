package bench

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"torpor/internal/base/units"
)

// casesAgainstABuild use only the public API, in turn on two servers. Their targets are ratios to commit 7ef496d.
var casesAgainstABuild = []benchCase{
	{"command", commandAgainst}, {"wake", wakeAgainst}, {"git", gitAgainst}, {"crowd", crowdAgainst},
}

// onBoth is for setting up and clearing away: it works on the two servers at once.
func (r *run) onBoth(work func(side *run)) {
	together(2, func(i int) { work([]*run{r, r.before}[i]) })
}

// sides holds one value for each of the two servers.
type sides[T any] struct {
	r           *run
	now, before T
}

func makeOnBoth[T any](r *run, build func(side *run) T) *sides[T] {
	s := &sides[T]{r: r}
	r.onBoth(func(side *run) { *s.of(side) = build(side) })
	return s
}

func (s *sides[T]) of(side *run) *T {
	if side == s.r {
		return &s.now
	}
	return &s.before
}

// against times a step on each server in turn, and returns this build's times.
func (r *run) against(name string, rounds int, limit float64, step func(side *run) time.Duration) Series {
	var now, before samples
	for round := range r.rounds(rounds) {
		inTurn(round, func() { now = append(now, step(r)) }, func() { before = append(before, step(r.before)) })
	}
	series := r.series(name, now)
	r.compare(name+" / before", series, r.series(name+", before", before), quotient(50), limit, "x")
	return series
}

func commandAgainst(r *run) {
	// Each way has a sandbox of its own, and its first command, which is slower, is left out.
	ways := []struct {
		name    string
		prepare func(side *run, id string) (command func())
	}{
		{"Torpor's API", func(side *run, id string) func() { return func() { side.command(id) } }},
		{"E2B's SDK", func(side *run, id string) func() {
			client := side.sdkClient(id)
			return func() { side.ok(runTrue(side.ctx, client)) }
		}},
	}
	for _, way := range ways {
		commands := makeOnBoth(r, func(side *run) func() {
			command := way.prepare(side, side.create(alwaysAwake))
			command()
			return command
		})
		r.against(way.name, 60, 0.5, func(side *run) time.Duration {
			r.sleep(gap)
			return timed(*commands.of(side))
		})
		r.against(way.name+", 10 with no gap", 5, noTarget, func(side *run) time.Duration {
			r.sleep(gap)
			return timed(func() {
				for range 10 {
					(*commands.of(side))()
				}
			})
		})
	}
}

func wakeAgainst(r *run) {
	timeWake := func(side *run, id string) time.Duration {
		side.hibernate(id)
		images, _ := filepath.Glob(side.server.data.Memory("*"))
		for _, image := range images {
			_ = eachFile(image, warm.prepare) // An image that was spent may vanish meanwhile.
		}
		r.sleep(settling)
		defer r.sleep(settling)
		return timed(func() { side.command(id) })
	}
	ids := makeOnBoth(r, func(side *run) string { return side.withMemory(small) })
	smallWakes := r.against("64MiB", 9, 0.5, func(side *run) time.Duration { return timeWake(side, *ids.of(side)) })
	largeID := r.withMemory(large)
	var largeWakes samples
	for range r.rounds(3) {
		largeWakes = append(largeWakes, timeWake(r, largeID))
	}
	r.ratio(r.series(units.FormatSize(large), largeWakes), smallWakes, 1.2)
}

func gitAgainst(r *run) {
	for _, repository := range []struct {
		files int
		limit float64
	}{{5000, 0.4}, {20000, 0.5}} {
		ids := makeOnBoth(r, func(side *run) string {
			id := side.create(alwaysAwake)
			side.exec(id, makeRepository(repository.files)+" && sync")
			return id
		})
		r.against(fmt.Sprintf("git status, %d files", repository.files), 5, repository.limit, func(side *run) time.Duration {
			r.sleep(gap)
			return r.timeInside(gitStatus, func(line string) string { return side.exec(*ids.of(side), line) })
		})
		r.onBoth(func(side *run) { side.clear() })
	}
}

func crowdAgainst(r *run) {
	crowds := makeOnBoth(r, func(*run) []string { return make([]string, crowdSize) })
	// The second crowd is created beside the first, which is idle. This build goes second, so that it bears that cost.
	var creates [2]samples
	for i, side := range []*run{r.before, r} {
		ids := *crowds.of(side)
		creates[i] = together(crowdSize, func(i int) {
			ids[i] = side.create(alwaysAwake)
			side.exec(ids[i], "python3 -V")
		})
		r.sleep(time.Second)
	}
	r.ratio(r.series("100 creates", samples{slices.Max(creates[1])}), r.series("100 creates, before", samples{slices.Max(creates[0])}), 0.5)

	// CPU is counted until what follows the commands has ended too, and idle guests' is taken off.
	ids := crowds.now
	cpuOfEach := func(work func()) time.Duration {
		start, _ := r.usage(ids)
		length := timed(func() { work(); r.sleep(settling) })
		end, _ := r.usage(ids)
		idle := timed(func() { r.sleep(time.Second) })
		later, _ := r.usage(ids)
		return (end - start - time.Duration(float64(later-end)*length.Seconds()/idle.Seconds())) / crowdSize
	}
	var crowded, lone samples
	r.against("100 commands", 3, 0.3, func(side *run) (taken time.Duration) {
		commands := func() { taken = slices.Max(together(crowdSize, func(i int) { side.command((*crowds.of(side))[i]) })) }
		if side == r {
			crowded = append(crowded, cpuOfEach(commands))
		} else {
			commands()
			r.sleep(settling)
		}
		return taken
	})
	lone = append(lone, cpuOfEach(func() {
		for _, id := range ids {
			r.command(id)
			r.sleep(gap)
		}
	}))
	r.ratio(r.series("CPU of each of 100", crowded), r.series("CPU of a lone one", lone), 1.5)
}
