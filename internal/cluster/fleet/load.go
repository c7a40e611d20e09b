package fleet

import (
	"runtime"
	"sync"
	"time"

	"torpor/internal/host/capacity"
	"torpor/internal/store"
)

// loadInterval is how often the guests are read for their load.
const loadInterval = 2 * time.Second

// guestLoad is the last reading of all guests.
type guestLoad struct {
	mu sync.Mutex
	at time.Time
	// cpu is by instance.
	cpu       map[string]time.Duration
	busyCPUs  float64
	idleBytes int64
}

// Load says how full this worker is.
func (t *Tender) Load() store.Load {
	memory := t.opts.Memory.Room()
	load := store.Load{
		CPUs: float64(runtime.GOMAXPROCS(0)), MemoryBytes: memory.Total, FreeBytes: min(max(memory.Available-memory.Margin, 0), memory.Total),
		DiskFull: t.opts.Disk.Room().Lacks(capacity.ForNewData) > 0,
	}
	load.BusyCPUs, load.IdleBytes = t.readGuests()
	_, load.Sandboxes = t.mover.Counts()
	return load
}

func (t *Tender) readGuests() (busyCPUs float64, idleBytes int64) {
	l := &t.load
	l.mu.Lock()
	defer l.mu.Unlock()
	elapsed := time.Since(l.at)
	if elapsed < loadInterval {
		return l.busyCPUs, l.idleBytes
	}
	cpu, used := map[string]time.Duration{}, time.Duration(0)
	for _, sample := range t.opts.Manager.Samples(func(string) bool { return true }) {
		cpu[sample.Instance] = sample.CPU
		used += sample.CPU - l.cpu[sample.Instance]
		if sample.Paused {
			idleBytes += sample.MemoryBytes
		}
	}
	l.at, l.cpu, l.busyCPUs, l.idleBytes = time.Now(), cpu, used.Seconds()/elapsed.Seconds(), idleBytes
	return l.busyCPUs, l.idleBytes
}
