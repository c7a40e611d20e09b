package sandbox

import (
	"fmt"
	"time"
)

const (
	// A hibernated sandbox is woken ahead of its timer by a tenth of its sleep, within these bounds,
	// so that the timer fires on time although the host is crowded.
	MinWakeLead = 2 * time.Second
	maxWakeLead = 20 * time.Second
	// fetchLead is the lead when the sandbox's files may have to come from the archive.
	fetchLead = time.Minute
)

// JobTimer is the first timer that a job in a sandbox waits for. docs/lifecycle.md has the rule
// that tells jobs from servers.
type JobTimer struct {
	At time.Time `json:"at"`
	// PID and Process come from the guest. They are empty if it was too busy to name a process.
	PID     int    `json:"pid,omitempty"`
	Process string `json:"process,omitempty"`
	// NotBefore puts off the wake, after one that failed or while the host frees memory.
	NotBefore time.Time `json:"notBefore,omitzero"`
}

// KeepsTimers reports whether a sleep with this cause must be invisible to the sandbox's jobs.
func (c Cause) KeepsTimers() bool {
	return c == CauseIdle || c == CausePressure || c == CauseShutdown
}

// WakeAt returns when the timer is due for which the sleeping sandbox will be woken, or the zero time.
func (s Sandbox) WakeAt() time.Time {
	paused := s.State == Paused && s.Cause == CauseIdle
	hibernated := s.State == Hibernated && s.Saved.Memory != "" && s.Cause.KeepsTimers()
	if s.Hold != HoldNone || (!paused && !hibernated) {
		return time.Time{}
	}
	return s.Timer.At
}

// RestoreAt returns when the wake of a hibernated sandbox for its timer must begin, or the zero time.
func (s Sandbox) RestoreAt() time.Time {
	at := s.WakeAt()
	if at.IsZero() {
		return at
	}
	lead := min(maxWakeLead, max(MinWakeLead, at.Sub(s.StateSince)/10))
	// A sandbox that a stopping worker hibernated will be fetched by another.
	if s.Archive.Evicted || (s.Cause == CauseShutdown && s.Owner.Worker != "") {
		lead = fetchLead
	}
	return Latest(at.Add(-lead), s.Timer.NotBefore)
}

// Owner names the timer's process for people.
func (t JobTimer) Owner() string {
	if t.PID == 0 {
		return "work in progress"
	}
	return fmt.Sprintf("%s (PID %d)", t.Process, t.PID)
}
