package lifecycle

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/host/capacity"
	"torpor/internal/host/statefiles"
	"torpor/internal/sandbox"
)

const (
	// The guard looks again before guests that write at this rate on every CPU could reach the reserve.
	fastestWrites    = 2 * units.GiB
	minSpaceInterval = 20 * time.Millisecond
	maxSpaceInterval = time.Second
	reclaimInterval  = 2 * time.Second
	// writeAllowance lets a guest log, and delete files, without being taken for a writer.
	writeAllowance = 16 * units.MiB
)

// diskGuard pauses writers when the host's disk reaches its reserve, and resumes them when there is room.
type diskGuard struct {
	disk        *capacity.Disk
	files       *statefiles.Store
	controllers *registry
	log         *slog.Logger
	// flushed is what each guest had written when this shortage began.
	flushed map[*Guest]int64
}

func pausedForSpace(sb sandbox.Sandbox) bool {
	return sb.State == sandbox.Paused && sb.Cause == sandbox.CausePressure
}

func (g *diskGuard) run(ctx context.Context) {
	for {
		room, changed := g.disk.Update()
		if changed && g.disk.Short() {
			g.flushed = map[*Guest]int64{}
			g.log.Warn("the disk is nearly full: sandboxes that write will be paused", "free", units.FormatSize(max(0, room.Free)))
		} else if changed {
			g.flushed = nil
			g.log.Info("the disk has room again", "free", units.FormatSize(room.Free))
		}
		for _, c := range g.controllers.live() {
			g.check(c, room)
			c.unref()
		}
		seconds := float64(room.Free-room.Reserve) / float64(fastestWrites*int64(runtime.NumCPU()))
		if !wait.For(ctx, max(minSpaceInterval, time.Duration(min(seconds, maxSpaceInterval.Seconds())*float64(time.Second)))) {
			return
		}
	}
}

func (g *diskGuard) check(c *controller, room capacity.Room) {
	short := g.disk.Short()
	c.mu.Lock()
	sb, guest := c.record, c.guest
	if pausedForSpace(sb) {
		c.lastBusy = time.Now() // It is waiting, not idle, and must not be hibernated with its work undone.
	}
	c.mu.Unlock()
	switch {
	case guest == nil:
	case !short && pausedForSpace(sb):
		c.actForSpace(c.resumeWithSpace)
	case short && sb.State == sandbox.Running && (room.Lacks(capacity.ForRunning) > 0 || g.isWriter(guest, sb.Mounts)):
		c.actForSpace(func() error { return c.pauseForSpace(guest) })
	}
}

// isWriter counts a volume's growth against every guest that may write to it, since the host cannot tell which did.
func (g *diskGuard) isWriter(guest *Guest, mounts []sandbox.Mount) bool {
	flushed, unflushed := guest.machine.Written()
	for _, mount := range mounts {
		if !mount.ReadOnly {
			flushed += g.files.DiskBytes(sandbox.Saved{Disk: mount.VolumeID})
		}
	}
	if _, seen := g.flushed[guest]; !seen {
		g.flushed[guest] = flushed
	}
	return flushed+unflushed-g.flushed[guest] > writeAllowance
}

// guardStarting stands in for diskGuard, which sees a guest only once its start hooks have ended.
func guardStarting(disk *capacity.Disk, mach Machine) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		braked := false
		for allowed := int64(-1); wait.For(ctx, minSpaceInterval); {
			if !disk.Short() {
				allowed = -1
				if braked {
					braked = mach.Thaw() != nil
				}
				continue
			}
			flushed, unflushed := mach.Written()
			if allowed < 0 {
				allowed = flushed + writeAllowance
			}
			if flushed+unflushed > allowed && !braked {
				braked, _ = true, mach.Brake(ctx)
			}
		}
		if braked {
			_ = mach.Thaw()
		}
	})
	return func() { cancel(); watching.Wait() }
}

// actForSpace runs one act at a time for a sandbox, and rests after a failure.
func (c *controller) actForSpace(act func() error) {
	if c.guardingDisk.Swap(true) {
		return
	}
	c.m.controllers.ref(c.id)
	c.m.background.Go(func() {
		defer c.unref()
		defer c.guardingDisk.Store(false)
		if err := act(); err != nil {
			c.logFailure("guard the disk's reserve", err)
			wait.For(c.m.life, maxSpaceInterval)
		}
	})
}

// pauseForSpace stops the guest at once, since the turn may be held for as long as a hook runs.
func (c *controller) pauseForSpace(guest *Guest) error {
	for {
		c.logFailure("stop a writer", guest.machine.Brake(c.m.life))
		waiting, cancel := context.WithTimeout(c.m.life, minSpaceInterval)
		hadTurn := false
		err := c.do(waiting, turn{}, func(ctx context.Context) error {
			hadTurn = true
			start, sb := time.Now(), c.current()
			if c.liveGuest() != guest || sb.State != sandbox.Running {
				return nil
			}
			if err := guest.machine.Freeze(ctx); err != nil {
				return err
			}
			next := sb
			next.Enter(sandbox.Paused, sandbox.CausePressure, time.Now())
			event := sandbox.NewEvent(ctx, sandbox.EventPause, sb, next, sandbox.CausePressure, start)
			// It stays paused even if the disk is too full to store that.
			defer c.publish(next)
			return c.persist(ctx, "pause", next, events(withDetail(event, "the host's disk is nearly full")))
		})
		cancel()
		if hadTurn || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

func (c *controller) resumeWithSpace() error {
	return c.do(c.m.life, turn{}, func(ctx context.Context) error {
		if !pausedForSpace(c.current()) {
			return nil
		}
		return c.wake(ctx, wakeup{cause: sandbox.CausePressure, detail: "the host's disk has room again"})
	})
}

// reclaim hurries the return of what has been deleted, which otherwise takes half a minute.
func (g *diskGuard) reclaim(context.Context) {
	if g.disk.Room().Lacks(capacity.ForNewData) == 0 {
		return
	}
	if err := g.files.Reclaim(); err != nil {
		g.log.Debug("cannot reclaim disk space", "error", err)
	}
}
