package machine

import (
	"context"
	"errors"
	"time"

	"torpor/internal/base/fault"
	"torpor/internal/base/wait"
	"torpor/internal/host/capacity"
	"torpor/internal/host/memimage"
)

const (
	// tidyDelay keeps the compaction of a base out of the way of the work that follows a wake or a snapshot.
	tidyDelay  = 2 * time.Second
	frozenPoll = 100 * time.Millisecond
)

// keepAsBase lets the guest's next save build on the image in dir. Without that it only writes more.
func (m *Machine) keepAsBase(dir string) {
	if err := m.base.Keep(dir); err != nil {
		m.host.Log.Warn("cannot keep a memory image for the next save to build on", "error", err)
	}
}

// tidyBase compacts the base in the background. The host does one at a time.
func (m *Machine) tidyBase() {
	ctx, tidy := m.base.Tidy(func(bytes int64) (func(), bool) { return m.host.Reserve.TryReserve(capacity.ForNewData, bytes) })
	m.host.background.Go(func() {
		if !wait.For(ctx, tidyDelay) {
			return
		}
		m.host.tidying.Lock()
		defer m.host.tidying.Unlock()
		if err := tidy(); err != nil {
			m.host.Log.Warn("cannot compact a guest's saved memory", "error", err)
		}
	})
}

// copyAhead writes the pages of a running guest to dir if many have changed, so that few are left to write
// while it stands still. Pages that change again are written twice, so it sets more room aside, until release.
func (m *Machine) copyAhead(ctx context.Context, dir string) (release func(), err error) {
	if !m.container.Launch.PacksPages() || m.frozen() {
		return func() {}, nil
	}
	release, ok := m.host.Reserve.TryReserve(capacity.ForNewData, m.ImageBytes())
	if !ok {
		return func() {}, nil
	}
	defer m.countSentryAsOverhead()()
	// A guest that is frozen meanwhile, for want of disk or of a lease, would never answer.
	running, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for wait.For(running, frozenPoll) && !m.frozen() {
		}
		stop()
	}()
	copied, err := m.container.CopyAhead(running, dir)
	switch {
	case err == nil && copied:
		err = memimage.Advance(dir)
	case err == nil || (running.Err() != nil && ctx.Err() == nil):
		err = memimage.Revert(dir)
	}
	return release, errors.Join(err, fault.Point("save.copied-ahead"))
}

func (m *Machine) frozen() bool {
	frozen, err := m.group.Frozen()
	return frozen || err != nil
}
