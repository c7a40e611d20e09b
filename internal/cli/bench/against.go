package bench

import (
	"fmt"
	"time"
)

// casesAgainstABuild time the public API, in turn on two servers. Their targets are for commit 7ef496d. The crowds come
// last, since a server stops its guests' spinning for as long as the host's load average remembers one.
var casesAgainstABuild = []benchCase{
	{"command", commandAgainst}, {"git", gitAgainst}, {"work", work}, {"wake", wakeAgainst}, {"memory", pausedMemoryAgainst},
	{"snapshot", snapshotAgainst}, {"archive", archivedSnapshot}, {"hibernate", hibernateAgainst}, {"fork", forkAgainst},
	{"crowd", crowdAgainst}, {"creates", createsAgainst},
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
