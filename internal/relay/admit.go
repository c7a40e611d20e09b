package relay

import (
	"runtime"
	"time"

	"torpor/internal/base/fair"
)

// A guest's kernel pays for the time that it is awake as well as for its work, so a hundred commands that
// share a few cores cost several times the CPU of the same commands in a queue.
const (
	startsPerCore = 2
	// maxStartTime is how long a command counts as starting, unless it ends sooner.
	maxStartTime = 100 * time.Millisecond
)

// newStartGate returns the gate at which commands wait to start, grouped by team.
func newStartGate(onQueue func()) *fair.Gate {
	gate := fair.NewGate(startsPerCore*runtime.GOMAXPROCS(0), maxStartTime)
	gate.OnQueue = onQueue
	return gate
}
