package lifecycle

import (
	"context"
	"slices"
	"time"

	"torpor/internal/cgroup"
	"torpor/internal/sandbox"
	"torpor/internal/units"
)

const (
	pressureGap = time.Second
	// Memory is short below a tenth of the total, within these bounds.
	minFreeMemory = 128 * units.MiB
	maxFreeMemory = 4 * units.GiB
	// pressureIdle is how long a sandbox must have been idle to be hibernated for another's sake.
	pressureIdle = 2 * maxSampleGap
)

func memoryIsShort() bool {
	total, available, err := cgroup.HostMemory()
	return err == nil && available < min(maxFreeMemory, max(minFreeMemory, total/10))
}

// relievePressure hibernates idle sandboxes, the longest idle first, while memory is short.
func (m *Manager) relievePressure(ctx context.Context) {
	if !memoryIsShort() {
		return
	}
	owners := m.liveOwners()
	idleSince := map[*owner]time.Time{}
	for _, o := range owners {
		defer o.release()
		idleSince[o] = o.idleAt(0)
	}
	slices.SortFunc(owners, func(a, b *owner) int { return idleSince[a].Compare(idleSince[b]) })
	for _, o := range owners {
		if time.Since(idleSince[o]) < pressureIdle || !memoryIsShort() {
			return
		}
		err := o.do(ctx, func(ctx context.Context) error {
			if sb := o.current(); !sb.State.Live() || sb.Hidden || sb.Problem != "" || !o.claimIdle(ctx, pressureIdle) {
				return nil
			}
			return o.hibernate(ctx, sleep{cause: sandbox.CausePressure, yield: true, detail: "the host is short of memory"})
		})
		o.logFailure("hibernate under pressure", err)
	}
}
