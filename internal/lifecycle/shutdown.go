package lifecycle

import (
	"context"
	"errors"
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

// Shutdown hibernates every sandbox. One whose memory cannot be saved keeps its files, with an event.
func (m *Manager) Shutdown(ctx context.Context) error {
	m.end()
	ctx = sandbox.AsSystem(context.WithoutCancel(ctx))
	// Controllers without a guest are included, since they may be in the middle of starting one.
	all := m.controllers.where(func(*controller) bool { return true })
	errs := make([]error, len(all))
	var work sync.WaitGroup
	for i, c := range all {
		work.Go(func() {
			defer c.unref()
			defer c.request()()
			if err := c.do(ctx, turn{atShutdown: true}, c.shutDown); sandbox.KindOf(err) != sandbox.NotFound && !errors.Is(err, sandbox.ErrMoved) {
				errs[i] = err
			}
		})
	}
	work.Wait()
	m.background.Wait()
	return errors.Join(errs...)
}

func (c *controller) shutDown(ctx context.Context) error {
	guest := c.liveGuest()
	if guest == nil {
		return nil
	}
	if c.current().Hidden {
		return c.remove(ctx, sandbox.CauseShutdown)
	}
	c.drain(shutdownDrain)
	working := c.isWorking(guest)
	s := sleep{cause: sandbox.CauseShutdown, adjust: func(sb *sandbox.Sandbox) { sb.Interrupted = working }}
	failure := c.hibernate(ctx, s)
	if failure == nil {
		return nil
	}
	return c.loseMemory(ctx, "the server stopped and could not save it: "+c.explain(failure))
}

func (c *controller) isWorking(guest *Guest) bool {
	sb := c.current()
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
