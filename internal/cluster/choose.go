package cluster

import (
	"slices"
	"strings"

	"torpor/internal/base/units"
	"torpor/internal/store"
)

const (
	// leastMemory is about what a guest takes once it has run something.
	leastMemory = 128 * units.MiB
	// A tenant that keeps less of a CPU busy than this is packed, and any other spread.
	idleCPUs = 0.1
	// Packing stops at this share of a worker, which leaves its sandboxes room to get busy.
	packedShare = 0.7
)

// need is what a sandbox asks of a worker.
type need struct {
	pools  []string
	region string
	// cpu is as in sandbox.Binaries.
	cpu string
	// limit is the sandbox's limit on memory, and memory what it will take at first.
	limit, memory int64
	// busyCPUs is its measured duty cycle, in CPUs.
	busyCPUs float64
}

// fits reports whether the worker could ever run the sandbox.
func (n need) fits(w store.Worker) bool {
	features := strings.Fields(w.CPU)
	lacking := slices.ContainsFunc(strings.Fields(n.cpu), func(feature string) bool { return !slices.Contains(features, feature) })
	// A worker that is starting may not have reported its memory yet, and is worth waiting for.
	bigEnough := n.limit <= w.Load.MemoryBytes || w.Load == store.Load{}
	return slices.Contains(n.pools, w.Pool) && (n.region == "" || n.region == w.Region) && !lacking && bigEnough
}

// hasRoom counts the memory of paused guests as free, since they can be hibernated.
func (n need) hasRoom(w store.Worker) bool {
	hasSlot := w.MaxSandboxes == 0 || w.Load.Sandboxes < w.MaxSandboxes
	return hasSlot && !w.Load.DiskFull && w.Load.FreeBytes+w.Load.IdleBytes >= n.memory
}

// Fullness is the largest share that a worker uses of its memory, its CPUs or its limit on sandboxes.
func Fullness(w store.Worker) float64 {
	share := max(cpuShare(w), 1-float64(w.Load.FreeBytes)/float64(max(w.Load.MemoryBytes, 1)))
	if w.MaxSandboxes > 0 {
		share = max(share, float64(w.Load.Sandboxes)/float64(w.MaxSandboxes))
	}
	return min(share, 1)
}

// cpuShare counts at least one CPU for a worker that requests less, since a single command can keep that busy.
func cpuShare(w store.Worker) float64 { return w.Load.BusyCPUs / max(w.Load.CPUs, 1) }

// best picks among workers that fit and have room. There must be one.
func (n need) best(workers []store.Worker) store.Worker {
	return slices.MinFunc(workers, func(a, b store.Worker) int { return slices.Compare(n.rank(a), n.rank(b)) })
}

// rank is compared in order, and lower is better.
func (n need) rank(w store.Worker) []float64 {
	const packed, spread, displacing = 0, 1, 2
	fullness := Fullness(w)
	switch {
	case w.Load.FreeBytes < n.memory:
		return []float64{displacing, -float64(w.Load.FreeBytes + w.Load.IdleBytes)}
	case n.busyCPUs < idleCPUs && fullness < packedShare:
		return []float64{packed, -float64(w.Load.Sandboxes), -fullness}
	}
	// Tenths, so that noise in the CPU's load does not outweigh the number of sandboxes.
	return []float64{spread, float64(int(fullness * 10)), float64(int(cpuShare(w) * 10)), float64(w.Load.Sandboxes), -float64(w.Load.FreeBytes)}
}

// firstMemory is what a guest will take soon after it starts from an image of so many bytes.
func firstMemory(imageBytes int64) int64 { return max(imageBytes, leastMemory) }
