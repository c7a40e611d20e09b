package lifecycle

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"torpor/internal/sandbox"
)

const (
	shutdownDrain = 3 * time.Second
	// A guest that uses over 1/workShare of a CPU through workWindow is woken by the next server.
	workWindow = 300 * time.Millisecond
	workShare  = 20
)

// shutdownKey marks the only transitions that may start once Shutdown has begun.
type shutdownKey struct{}

// Shutdown hibernates every sandbox. One whose memory cannot be saved keeps its files, with an event.
func (m *Manager) Shutdown(ctx context.Context) error {
	m.end()
	ctx = context.WithValue(sandbox.AsSystem(context.WithoutCancel(ctx)), shutdownKey{}, true)
	// Owners without a guest are included, since they may be in the middle of starting one.
	m.mu.Lock()
	owners := slices.Collect(maps.Values(m.owners))
	for _, o := range owners {
		o.holders++
	}
	m.mu.Unlock()

	errs := make([]error, len(owners))
	var work sync.WaitGroup
	for i, o := range owners {
		work.Go(func() {
			defer o.release()
			defer o.request()()
			if err := o.do(ctx, o.shutDown); sandbox.KindOf(err) != sandbox.NotFound && !errors.Is(err, sandbox.ErrMoved) {
				errs[i] = err
			}
		})
	}
	work.Wait()
	m.background.Wait()
	return errors.Join(append(errs, m.host.Close())...)
}

func (o *owner) shutDown(ctx context.Context) error {
	guest := o.liveGuest()
	if guest == nil {
		return nil
	}
	if o.current().Hidden {
		return o.remove(ctx, sandbox.CauseShutdown)
	}
	o.drain(shutdownDrain)
	working := o.isWorking(guest)
	s := sleep{cause: sandbox.CauseShutdown, adjust: func(sb *sandbox.Sandbox) { sb.Interrupted = working }}
	failure := o.hibernate(ctx, s)
	if failure == nil {
		return nil
	}
	return o.loseMemory(ctx, "the server stopped and could not save it: "+o.m.explain(o.id, failure))
}

func (o *owner) isWorking(guest *Guest) bool {
	sb := o.current()
	if sb.State != sandbox.Running {
		return pausedForSpace(sb)
	}
	if sb.KeepAwakeUntil.After(time.Now()) {
		return true
	}
	// Two windows, so that the tail of a request is not taken for a job.
	for range 2 {
		before := guest.machine.CPU()
		time.Sleep(workWindow)
		if (guest.machine.CPU()-before)*workShare < workWindow {
			return false
		}
	}
	return true
}
