package sandbox

import "time"

// Sample is one reading of a live guest.
type Sample struct {
	ID, Team, Instance string
	// Since is when this server started or adopted the guest.
	Since time.Time
	// CPU is the tenant's alone, and counts from the start of Instance.
	CPU         time.Duration
	MemoryBytes int64
	Paused      bool
}
