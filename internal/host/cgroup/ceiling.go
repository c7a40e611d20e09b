package cgroup

import "torpor/internal/base/units"

// serverShare is the memory that sandboxes must leave to the server, of all that they share with it.
func serverShare(total int64) int64 {
	return min(max(total/16, 128*units.MiB), 4*units.GiB, total/8)
}

// Memory is HostMemory. It also keeps the tree's own limit a little under the total, which an
// operator may change at any time. Sandboxes that outgrow that together then lose processes one at a
// time, and the kernel looks for no victim outside the tree.
func (t *Tree) Memory() (total, available int64, err error) {
	if total, available, err = HostMemory(); err != nil {
		return 0, 0, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// A limit below what is in use would itself kill processes, so it waits until sleepers have made room.
	share := serverShare(total)
	if total != t.fittedTo && (available >= share || (t.fittedTo > 0 && total > t.fittedTo)) {
		// If the kernel refuses, the limits above still hold, and the next reading tries again.
		if (&Group{place: t.place}).SetMemory(total-share) == nil {
			t.fittedTo = total
		}
	}
	return total, available, nil
}

// killOneByOne undoes a setting of kubelet's on cgroup v2, by which a container that runs out of
// memory loses all its processes. Elsewhere the file is missing or says so already.
func (l layout) killOneByOne() { _ = write(l.parent.dir(memory), "memory.oom.group", "0") }
