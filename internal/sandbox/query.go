package sandbox

import "time"

// Filter selects sandboxes, newest StartedAt first. Zero fields match everything.
type Filter struct {
	// Team is set from the actor, unless that is the system.
	Team   string
	States []State
	// Held selects by whether Hold is set.
	Held   *bool
	Labels map[string]string
	// Words must each be part of the id, the name, the template's name or a label as KEY=VALUE.
	Words []string
	// Template matches the id or the name of the template.
	Template     string
	StartedAfter time.Time // inclusive
	Ascending    bool
	Limit        int
	Cursor       string
}

// SnapshotFilter selects snapshots, newest first.
type SnapshotFilter struct {
	Team      string
	SandboxID string
	Name      string
	Reason    Reason
	// WithTemplates includes the snapshots that templates are made of.
	WithTemplates bool
	Limit         int
	Cursor        string
}

// EventFilter selects events, which come back oldest first.
type EventFilter struct {
	Team      string
	SandboxID string
	AfterSeq  int64
	Since     time.Time
	Limit     int
	// Newest makes Limit keep the last events rather than the first.
	Newest bool
}
