package sandbox

import (
	"time"

	"torpor/internal/base/units"
)

const maxDeleteNotice = 24 * time.Hour

// TimeoutAt returns when the E2B timeout acts, or the zero time if it will not.
func (s Sandbox) TimeoutAt() time.Time {
	if s.Hold != HoldNone || s.State == Expired {
		return time.Time{}
	}
	if s.Timeout.Action == PauseWhenIdle && !s.WakeAt().IsZero() {
		return s.CutoffAt()
	}
	return s.Timeout.EndAt
}

// CutoffAt returns when a timeout that waits for idleness stops waiting, or the zero time if there is no timeout.
func (s Sandbox) CutoffAt() time.Time {
	if s.Timeout.EndAt.IsZero() {
		return time.Time{}
	}
	return Latest(s.Timeout.EndAt, Latest(s.WorkUntil, s.KeepAwakeUntil))
}

// DeleteNotice is how long before DeleteAt the deletion is announced.
func (s Sandbox) DeleteNotice() time.Duration {
	if s.State == Expired {
		return min(maxDeleteNotice, s.DeleteAt.Sub(s.StateSince)/2)
	}
	return min(maxDeleteNotice, s.Policy.AutoDelete/2)
}

// RetentionAt returns when the deletion is next announced or carried out, or the zero time.
func (s Sandbox) RetentionAt() time.Time {
	if s.DeleteAt.IsZero() || s.DeleteAnnounced {
		return s.DeleteAt
	}
	return s.DeleteAt.Add(-s.DeleteNotice())
}

// DueAt returns when a clock next needs attention, or the zero time if none runs.
func (s Sandbox) DueAt() time.Time {
	if s.Interrupted {
		return s.StateSince
	}
	return Earliest(s.TimeoutAt(), s.RetentionAt(), s.RestoreAt())
}

// MarkUsed restarts the auto-delete clock. It does not run while an E2B timeout is still to come.
func (s *Sandbox) MarkUsed(at time.Time) {
	s.LastUsedAt, s.DeleteAt, s.DeleteAnnounced = at, time.Time{}, false
	if s.Policy.AutoDelete != units.Never {
		if end := s.TimeoutAt(); end.After(at) {
			at = end
		}
		s.DeleteAt = at.Add(s.Policy.AutoDelete)
	}
}

// RuntimeLeftAt returns what remains of the budget of running time, or units.Never if there is none.
func (s Sandbox) RuntimeLeftAt(now time.Time) time.Duration {
	switch {
	case s.Policy.MaxRuntime == units.Never:
		return units.Never
	case s.State == Running:
		return max(0, s.RuntimeLeft-now.Sub(s.StateSince))
	}
	return s.RuntimeLeft
}

// Enter moves the record to a state, and keeps the clocks that depend on it.
func (s *Sandbox) Enter(state State, cause Cause, now time.Time) {
	s.RuntimeLeft = s.RuntimeLeftAt(now)
	switch {
	case state == Running:
		s.AsleepSince, s.Timer = time.Time{}, JobTimer{}
		s.SpendSavedPause()
	case s.State == Running:
		s.AsleepSince = now
	}
	s.State, s.Cause, s.StateSince, s.Problem = state, cause, now, ""
}

// WithoutGuest returns the record as it is once the guest has left the host.
func (s Sandbox) WithoutGuest(state State, cause Cause) Sandbox {
	s.Enter(state, cause, time.Now())
	s.Host = Placement{}
	return s
}

// Earliest returns the first of the times that are set, or the zero time.
func Earliest(times ...time.Time) time.Time {
	var first time.Time
	for _, at := range times {
		if !at.IsZero() && (first.IsZero() || at.Before(first)) {
			first = at
		}
	}
	return first
}

// Latest returns the later of two times.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
