// Package bench measures a server of its own through the public API. Every figure is a ratio to, or a
// difference from, a reference that is measured in turn with it.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"torpor/internal/host/doctor"
)

// Options say what is measured, and where.
type Options struct {
	// Dir is where the throwaway data directories go. Its disk is the one that is measured.
	Dir           string
	TemplateCache string
	// Against, if set, is another build's program, which the cases then compare this one with.
	Against string
	// Cases are names from Cases. None means all.
	Cases []string
	// Rounds, if set, caps how often each case repeats.
	Rounds   int
	Progress func(name string)
}

type benchCase struct {
	name    string
	measure func(*run)
}

var cases = []benchCase{
	{"paused", pausedCommand}, {"paused-crowd", pausedCrowd}, {"wake", wake}, {"wake-large", wakeLarge},
	{"wake-files", wakeFiles}, {"wake-crowd", wakeCrowd}, {"hibernate", hibernate}, {"create", create}, {"sdk", sdkCommand},
	{"fork", fork}, {"transfer", transfer}, {"idle", idleCrowd}, {"many", manySleepers}, {"replay", replay},
	{"work", work},
}

func casesOf(againstABuild bool) []benchCase {
	if againstABuild {
		return casesAgainstABuild
	}
	return cases
}

// Cases returns the names of the cases, in the order in which they run.
func Cases(againstABuild bool) (names []string) {
	for _, c := range casesOf(againstABuild) {
		names = append(names, c.name)
	}
	return names
}

// Run measures the cases, and removes all that it made. After an error it returns the results of
// the cases that had ended.
func Run(ctx context.Context, opts Options) (results []Result, err error) {
	if opts.Dir, err = filepath.Abs(opts.Dir); err != nil {
		return nil, err
	}
	if err := doctor.Preflight(opts.Dir); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(opts.Dir, "torpor-bench-")
	if err != nil {
		return nil, err
	}
	r := &run{opts: opts, dir: dir}
	r.ctx, r.stop = context.WithCancelCause(ctx)
	defer r.stop(nil)
	defer func() {
		// Nothing is removed from beneath a mount that could not be undone.
		if failure := errors.Join(r.stock.close(), r.server.stop(), r.before.server.stop()); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s was left behind: %w", dir, failure))
			return
		}
		err = errors.Join(err, os.RemoveAll(dir))
	}()
	r.server = newServer(filepath.Join(dir, "data"), opts.TemplateCache)
	r.before = &run{opts: opts, ctx: r.ctx, stop: r.stop, server: newServer(filepath.Join(dir, "before"), opts.TemplateCache)}
	r.before.server.otherBuild = opts.Against
	if err := r.server.start(r.ctx); err != nil {
		return nil, err
	}
	if opts.Against != "" {
		if err := r.before.server.start(r.ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", opts.Against, err)
		}
	}
	for _, c := range casesOf(opts.Against != "") {
		if len(opts.Cases) > 0 && !slices.Contains(opts.Cases, c.name) {
			continue
		}
		opts.Progress(c.name)
		r.result = Result{Case: c.name}
		c.measure(r)
		r.onBoth(func(side *run) { side.clear() })
		if r.ctx.Err() != nil {
			return results, fmt.Errorf("case %s: %w", c.name, context.Cause(r.ctx))
		}
		results = append(results, r.result)
	}
	return results, nil
}

// run is what the cases work with. The first failure ends ctx, after which its methods do nothing, so a case need
// not check for errors.
type run struct {
	opts   Options
	dir    string
	ctx    context.Context
	stop   context.CancelCauseFunc
	server *server
	stock  *stock
	// before works on the server of Options.Against. It has no stock or result.
	before *run
	result Result

	mu sync.Mutex
	// made and snapshots hold the sandboxes and snapshots of the current case.
	made, snapshots []string
}

// useOwnServer puts a new server in the place of the usual one, until the function that it returns is called.
func (r *run) useOwnServer(name string, flags ...string) (end func()) {
	usual := r.server
	r.server = newServer(filepath.Join(r.dir, name), r.opts.TemplateCache)
	r.server.flags = flags
	r.ok(r.server.start(r.ctx))
	return func() {
		r.made = nil
		if r.ok(r.server.stop()) {
			r.ok(os.RemoveAll(string(r.server.data)))
		}
		r.server = usual
	}
}

func (r *run) ok(err error) bool {
	if err != nil {
		r.stop(err)
	}
	return r.ctx.Err() == nil
}

func (r *run) capped(rounds int) int { return min(rounds, cmp.Or(r.opts.Rounds, rounds)) }

func (r *run) rounds(count int) iter.Seq[int] {
	count = r.capped(count)
	return func(yield func(int) bool) {
		for i := 0; i < count && r.ctx.Err() == nil; i++ {
			if !yield(i) {
				return
			}
		}
	}
}

func (r *run) sleep(length time.Duration) {
	select {
	case <-time.After(length):
	case <-r.ctx.Done():
	}
}

func (r *run) until(what string, interval time.Duration, holds func() bool) {
	for deadline := time.Now().Add(5 * time.Minute); r.ctx.Err() == nil && !holds(); r.sleep(interval) {
		if time.Now().After(deadline) {
			r.stop(errors.New("gave up waiting until " + what))
		}
	}
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

// inTurn runs the steps in an order that rotates with the round, so that none always comes first.
func inTurn(round int, steps ...func()) {
	for i := range steps {
		steps[(round+i)%len(steps)]()
	}
}

// together runs work for every index at once, and returns how long each took from their common start.
func together(count int, work func(i int)) samples {
	taken, start := make(samples, count), time.Now()
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() {
			work(i)
			taken[i] = time.Since(start)
		})
	}
	all.Wait()
	return taken
}

// inBatches is for setting up: it runs work for every index, a few at a time.
func (r *run) inBatches(count int, work func(i int)) {
	const batch = 8
	for first := 0; first < count && r.ctx.Err() == nil; first += batch {
		together(min(batch, count-first), func(i int) { work(first + i) })
	}
}
