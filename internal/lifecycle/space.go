package lifecycle

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/machine"
	"torpor/internal/sandbox"
	"torpor/internal/units"
	"torpor/internal/wait"
)

// Disks are sparse, and a write that fails beneath a mounted image damages it, so the host's disk
// must never fill. Each step is taken when less than so many quarters of the reserve are free.
const (
	refuseCreatesBelow = 6
	resumeWritersAt    = 5
	pauseWritersBelow  = 4
	refuseSavesBelow   = 2
	pauseAllBelow      = 1
)

const (
	// The guard looks again before guests that write at this rate on every CPU could reach the reserve.
	fastestWrites = 2 * units.GiB
	minSpaceGap   = 20 * time.Millisecond
	maxSpaceGap   = time.Second
	reclaimGap    = 2 * time.Second
	// writeAllowance lets a guest log, and delete files, without being taken for a writer.
	writeAllowance = 16 * units.MiB
)

// diskRoom is one reading of the host's disk.
type diskRoom struct {
	// free leaves out what guests have written and the kernel has not yet flushed.
	free, reserve int64
}

// lacks returns how much must be freed to have so many quarters of the reserve.
func (r diskRoom) lacks(quarters int64) int64 { return max(0, r.reserve/4*quarters-r.free) }

// diskRoom takes a disk that cannot be measured to have room, so that its own errors reach the user.
func (m *Manager) diskRoom() diskRoom {
	space, err := m.host.Disks.Space()
	if err != nil {
		return diskRoom{free: 1 << 60}
	}
	return diskRoom{free: space.Free - m.host.Cgroups.Unflushed(), reserve: space.Reserve()}
}

func noSpace(missing int64) error {
	if missing == 0 {
		return nil
	}
	return sandbox.Errorf(sandbox.NoSpace, "the host's disk is nearly full: free %s there, or delete sandboxes or snapshots",
		units.FormatSize(max(missing, units.MiB)))
}

// spaceGuard keeps the reserve.
type spaceGuard struct {
	// short lasts from when writers are paused until they are resumed.
	short atomic.Bool
	// taken holds the owners that are being paused or resumed.
	taken sync.Map
	// flushed is what each guest had written when this shortage began. Only guardSpace uses it.
	flushed map[*Guest]int64

	mu sync.Mutex
	// claimed is the size of the memory images that are being written.
	claimed int64
}

func (m *Manager) checkRoomToCreate() error { return noSpace(m.diskRoom().lacks(refuseCreatesBelow)) }

// claimRoomToSave sets room aside for a guest's memory image. While other saves are under way it
// waits rather than refuses, since what they have written so far is counted twice.
func (m *Manager) claimRoomToSave(ctx context.Context, mach *machine.Machine) (release func(), err error) {
	size, guard := mach.ImageBytes(), &m.space
	for {
		guard.mu.Lock()
		room, others := m.diskRoom(), guard.claimed
		room.free -= others + size
		missing := room.lacks(refuseSavesBelow)
		if missing == 0 {
			guard.claimed += size
		}
		guard.mu.Unlock()
		switch {
		case missing == 0:
			return func() {
				guard.mu.Lock()
				defer guard.mu.Unlock()
				guard.claimed -= size
			}, nil
		case others == 0:
			return nil, noSpace(missing)
		}
		if !wait.For(ctx, minSpaceGap) {
			return nil, context.Cause(ctx)
		}
	}
}

func pausedForSpace(sb sandbox.Sandbox) bool {
	return sb.State == sandbox.Paused && sb.Cause == sandbox.CausePressure
}

// checkRoomToWake lets all but writers wake for as long as it can, so that their users can delete files.
func (o *owner) checkRoomToWake() error {
	if !o.m.space.short.Load() {
		return nil
	}
	room := o.m.diskRoom()
	err := noSpace(room.lacks(resumeWritersAt))
	switch {
	case err == nil || room.lacks(pauseAllBelow) > 0:
		return err
	case pausedForSpace(o.current()):
		return sandbox.Errorf(sandbox.NoSpace, "sandbox %s is paused, and will go on by itself, because %v. "+
			"To end its processes and delete files in it, run `torpor reboot %[1]s`", o.id, err)
	}
	return nil
}

// guardSpace pauses writers at the reserve and resumes them when there is room, until Shutdown.
func (m *Manager) guardSpace() {
	for {
		room := m.diskRoom()
		short := room.lacks(pauseWritersBelow) > 0 || (m.space.short.Load() && room.lacks(resumeWritersAt) > 0)
		if wasShort := m.space.short.Swap(short); short && !wasShort {
			m.space.flushed = map[*Guest]int64{}
			m.log.Warn("the disk is nearly full: sandboxes that write will be paused", "free", units.FormatSize(max(0, room.free)))
		} else if wasShort && !short {
			m.space.flushed = nil
			m.log.Info("the disk has room again", "free", units.FormatSize(room.free))
		}
		owners := m.liveOwners()
		for _, o := range owners {
			o.guardSpace(room, short)
			o.release()
		}
		seconds := float64(room.free-room.reserve) / float64(fastestWrites*int64(runtime.NumCPU()))
		if !wait.For(m.life, max(minSpaceGap, time.Duration(min(seconds, maxSpaceGap.Seconds())*float64(time.Second)))) {
			return
		}
	}
}

func (o *owner) guardSpace(room diskRoom, short bool) {
	o.mu.Lock()
	sb, guest := o.record, o.guest
	if pausedForSpace(sb) {
		o.lastBusy = time.Now() // It is waiting, not idle, and must not be hibernated with its work undone.
	}
	o.mu.Unlock()
	switch {
	case guest == nil:
	case !short && pausedForSpace(sb):
		o.actForSpace(o.resumeWithSpace)
	case short && sb.State == sandbox.Running && (room.lacks(pauseAllBelow) > 0 || o.m.space.isWriter(guest)):
		o.actForSpace(func() error { return o.pauseForSpace(guest) })
	}
}

func (g *spaceGuard) isWriter(guest *Guest) bool {
	flushed, unflushed := guest.machine.Written()
	if _, seen := g.flushed[guest]; !seen {
		g.flushed[guest] = flushed
	}
	return flushed+unflushed-g.flushed[guest] > writeAllowance
}

// guardStarting stands in for guardSpace, which sees a guest only once its start hooks have ended.
func (m *Manager) guardStarting(mach *machine.Machine) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		braked := false
		for allowed := int64(-1); wait.For(ctx, minSpaceGap); {
			if !m.space.short.Load() {
				if allowed = -1; braked {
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
func (o *owner) actForSpace(act func() error) {
	if _, taken := o.m.space.taken.LoadOrStore(o, true); taken {
		return
	}
	o.m.hold(o.id)
	o.m.background.Go(func() {
		defer o.release()
		defer o.m.space.taken.Delete(o)
		if err := act(); err != nil {
			o.logFailure("guard the disk's reserve", err)
			wait.For(o.m.life, maxSpaceGap)
		}
	})
}

// pauseForSpace stops the guest at once, since the turn may be held for as long as a hook runs.
func (o *owner) pauseForSpace(guest *Guest) error {
	for {
		o.logFailure("stop a writer", guest.machine.Brake(o.m.life))
		waiting, cancel := context.WithTimeout(o.m.life, minSpaceGap)
		hadTurn := false
		err := o.do(waiting, func(ctx context.Context) error {
			hadTurn = true
			start, sb := time.Now(), o.current()
			if o.liveGuest() != guest || sb.State != sandbox.Running {
				return nil
			}
			if err := guest.machine.Freeze(ctx); err != nil {
				return err
			}
			next := sb
			next.Enter(sandbox.Paused, sandbox.CausePressure, time.Now())
			event := newEvent(ctx, sandbox.EventPause, sb, next, sandbox.CausePressure, start)
			// It stays paused even if the disk is too full to store that.
			defer o.publish(next)
			return o.persist(ctx, "pause", next, events(withDetail(event, "the host's disk is nearly full")))
		})
		cancel()
		if hadTurn || !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

func (o *owner) resumeWithSpace() error {
	return o.do(o.m.life, func(ctx context.Context) error {
		if !pausedForSpace(o.current()) {
			return nil
		}
		return o.wake(ctx, wakeup{cause: sandbox.CausePressure, detail: "the host's disk has room again"})
	})
}

// reclaimSpace hurries the return of what has been deleted, which otherwise takes half a minute.
func (m *Manager) reclaimSpace(context.Context) {
	if m.checkRoomToCreate() == nil {
		return
	}
	if err := m.host.Disks.Reclaim(); err != nil {
		m.log.Debug("cannot reclaim disk space", "error", err)
	}
}
