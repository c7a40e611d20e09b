package lifecycle

import (
	"context"
	"time"

	"torpor/internal/machine"
	"torpor/internal/sandbox"
	"torpor/internal/units"
)

// Disks are sparse, and a write that fails beneath a mounted image damages it, so the host's disk
// must never fill.
const (
	spaceGap   = 250 * time.Millisecond
	minReserve = 128 * units.MiB
	maxReserve = 4 * units.GiB
)

// room returns the free space beyond the reserve, which may be negative, and the reserve.
func (m *Manager) room() (room, reserve int64) {
	space, err := m.host.Disks.Space()
	if err != nil {
		return 0, 0
	}
	reserve = min(maxReserve, max(minReserve, space.Total/10))
	return space.Free - reserve, reserve
}

func noSpace(needed int64) error {
	return sandbox.Errorf(sandbox.NoSpace, "the host's disk is nearly full: free %s, or delete sandboxes or snapshots", units.FormatSize(needed))
}

func (m *Manager) checkRoomToCreate() error {
	if room, reserve := m.room(); room < reserve/2 {
		return noSpace(reserve/2 - room)
	}
	return nil
}

func (m *Manager) checkRoomToSave(mach *machine.Machine) error {
	room, reserve := m.room()
	if needed := mach.Usage().MemoryBytes - room - reserve/2; needed > 0 {
		return noSpace(needed)
	}
	return nil
}

func (o *owner) checkRoomToWake() error {
	if !o.m.diskShort.Load() {
		return nil
	}
	room, _ := o.m.room()
	return noSpace(max(units.MiB, -room))
}

// guardSpace pauses every running sandbox once the reserve is reached, and wakes them when there is room.
func (m *Manager) guardSpace(ctx context.Context) {
	room, _ := m.room()
	short := room < 0
	if wasShort := m.diskShort.Swap(short); !short && !wasShort {
		return
	}
	for _, o := range m.liveOwners() {
		m.background.Go(func() {
			defer o.release()
			o.logFailure("guard disk space", o.do(ctx, func(ctx context.Context) error {
				switch sb := o.current(); {
				case short && sb.State == sandbox.Running:
					return o.pause(ctx, sleep{cause: sandbox.CausePressure, detail: "the host's disk is nearly full"})
				case !short && sb.State == sandbox.Paused && sb.Cause == sandbox.CausePressure:
					return o.wake(ctx, wakeup{cause: sandbox.CausePressure, detail: "the host's disk has room again"})
				}
				return nil
			}))
		})
	}
}
