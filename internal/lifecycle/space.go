package lifecycle

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"torpor/internal/base/units"
	"torpor/internal/base/wait"
	"torpor/internal/host/capacity"
	"torpor/internal/host/machine"
	"torpor/internal/sandbox"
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

// spaceGuard keeps the reserve.
type spaceGuard struct {
	// short lasts from when writers are paused until they are resumed.
	short atomic.Bool
	// taken holds the owners that are being paused or resumed.
	taken sync.Map
	// flushed is what each guest had written when this shortage began. Only guardSpace uses it.
	flushed map[*Guest]int64

	// archiving holds the owners whose turn the archive has.
	archiving sync.Map
	// savesBegun counts the hibernations that have been given room, and savesEnded those that are over.
	savesBegun, savesEnded atomic.Int64
}

func (m *Manager) checkRoomToCreate() error { return m.opts.Reserve.Room().Check(capacity.ForNewData) }

// claimRoomToSave sets room aside for a guest's memory image, and evicts others if there is an archive.
func (m *Manager) claimRoomToSave(ctx context.Context, level capacity.Level, mach *machine.Machine) (release func(), err error) {
	if m.Archive == nil {
		return m.opts.Reserve.Reserve(ctx, level, mach.ImageBytes())
	}
	return m.Archive.ReserveRoom(ctx, level, mach.ImageBytes())
}

// claimRoomToHibernate is claimRoomToSave, but at a shutdown, where a refusal costs the guest its
// memory, it also waits for the other hibernations. Each can be evicted once it is over.
func (o *owner) claimRoomToHibernate(ctx context.Context, mach *machine.Machine) (release func(), err error) {
	m, guard := o.m, &o.m.space
	for {
		ended := guard.savesEnded.Load()
		releaseRoom, err := m.claimRoomToSave(ctx, capacity.ForHibernating, mach)
		if err == nil {
			guard.savesBegun.Add(1)
			return func() {
				releaseRoom()
				m.background.Go(o.endSave)
			}, nil
		}
		// The short wait lets a hibernation that has only just been given room be counted.
		if sandbox.KindOf(err) != sandbox.NoSpace || !m.evictsAtShutdown() || !wait.For(ctx, minSpaceGap) {
			return nil, err
		}
		if guard.savesBegun.Load() == ended {
			return nil, err
		}
		for guard.savesEnded.Load() == ended {
			if !wait.For(ctx, minSpaceGap) {
				return nil, err
			}
		}
	}
}

func (m *Manager) evictsAtShutdown() bool { return m.Archive != nil && m.life.Err() != nil }

// endSave counts a hibernation as over, but at a shutdown only once its sandbox can be evicted.
func (o *owner) endSave() {
	for o.m.evictsAtShutdown() && o.m.Busy(o.id) {
		time.Sleep(minSpaceGap)
	}
	o.m.space.savesEnded.Add(1)
}

func pausedForSpace(sb sandbox.Sandbox) bool {
	return sb.State == sandbox.Paused && sb.Cause == sandbox.CausePressure
}

// checkRoomToWake lets all but writers wake for as long as it can, so that their users can delete files.
func (o *owner) checkRoomToWake() error {
	if !o.m.space.short.Load() {
		return nil
	}
	room := o.m.opts.Reserve.Room()
	err := room.Check(capacity.ForResumingWriters)
	switch {
	case err == nil || room.Lacks(capacity.ForRunning) > 0:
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
		room := m.opts.Reserve.Room()
		short := room.Lacks(capacity.ForWriters) > 0 || (m.space.short.Load() && room.Lacks(capacity.ForResumingWriters) > 0)
		if wasShort := m.space.short.Swap(short); short && !wasShort {
			m.space.flushed = map[*Guest]int64{}
			m.log.Warn("the disk is nearly full: sandboxes that write will be paused", "free", units.FormatSize(max(0, room.Free)))
		} else if wasShort && !short {
			m.space.flushed = nil
			m.log.Info("the disk has room again", "free", units.FormatSize(room.Free))
		}
		owners := m.liveOwners()
		for _, o := range owners {
			o.guardSpace(room, short)
			o.release()
		}
		seconds := float64(room.Free-room.Reserve) / float64(fastestWrites*int64(runtime.NumCPU()))
		if !wait.For(m.life, max(minSpaceGap, time.Duration(min(seconds, maxSpaceGap.Seconds())*float64(time.Second)))) {
			return
		}
	}
}

func (o *owner) guardSpace(room capacity.Room, short bool) {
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
	case short && sb.State == sandbox.Running && (room.Lacks(capacity.ForRunning) > 0 || o.m.isWriter(guest, sb.Mounts)):
		o.actForSpace(func() error { return o.pauseForSpace(guest) })
	}
}

// isWriter counts a volume's growth against every guest that may write to it, since the host cannot tell which did.
func (m *Manager) isWriter(guest *Guest, mounts []sandbox.Mount) bool {
	flushed, unflushed := guest.machine.Written()
	for _, mount := range mounts {
		if !mount.ReadOnly {
			flushed += m.diskBytes(sandbox.Saved{Disk: mount.VolumeID})
		}
	}
	if _, seen := m.space.flushed[guest]; !seen {
		m.space.flushed[guest] = flushed
	}
	return flushed+unflushed-m.space.flushed[guest] > writeAllowance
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
