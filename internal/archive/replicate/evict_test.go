package replicate

import (
	"testing"

	"torpor/internal/base/units"
	"torpor/internal/host/capacity"
	"torpor/internal/host/disk"
)

type measured disk.Space

func (m measured) Space() (disk.Space, error) { return disk.Space(m), nil }

// Kubelet evicts pods when under 15% of the disk is free.
func TestAWorkerActsBeforeKubeletOnADiskOfAnySize(t *testing.T) {
	for _, total := range []int64{20 * units.GiB, 100 * units.GiB, 4 * units.TiB} {
		roomAt := func(percentFree int64) capacity.Room {
			d := capacity.NewDisk(measured{Total: total, Free: total / 100 * percentFree}, func() int64 { return 0 })
			d.KeepFree(15)
			return d.Room()
		}
		if !isShortOfRoom(roomAt(24), 0) || isShortOfRoom(roomAt(40), 0) {
			t.Errorf("%s: eviction does not begin between 40%% and 24%% free", units.FormatSize(total))
		}
		if roomAt(15).Lacks(capacity.ForRunning) == 0 || roomAt(31).Lacks(capacity.ForNewData) > 0 {
			t.Errorf("%s: the reserve does not lie just above 15%% free", units.FormatSize(total))
		}
	}
}
