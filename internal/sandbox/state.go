package sandbox

import "slices"

// State is what a sandbox holds on the host.
type State string

// Deleted appears only in events.
const (
	Running    State = "running"
	Paused     State = "paused"
	Hibernated State = "hibernated"
	Expired    State = "expired"
	Deleted    State = "deleted"
)

var transitions = map[State][]State{
	"":         {Running},
	Running:    {Paused, Hibernated, Expired, Deleted},
	Paused:     {Running, Hibernated, Expired, Deleted},
	Hibernated: {Running, Expired, Deleted},
	Expired:    {Hibernated, Deleted},
}

// CanBecome reports whether the transition is legal. The empty state is a sandbox not yet made.
func (s State) CanBecome(next State) bool { return slices.Contains(transitions[s], next) }

// Live reports whether a sandbox in this state has processes on the host.
func (s State) Live() bool { return s == Running || s == Paused }

// Hold says that a sandbox sleeps for a reason other than idleness, pressure or shutdown.
// E2B clients see a held sandbox as paused, and any other sleeper as running.
type Hold string

// A request ends HoldPause unless Timeout.NoAutoResume is set. Only resume or extend ends HoldRuntime.
const (
	HoldNone    Hold = ""
	HoldPause   Hold = "pause"
	HoldRuntime Hold = "max-runtime"
)

// Cause is what set off a change.
type Cause string

// The causes.
const (
	CauseIdle      Cause = "idle"
	CauseUser      Cause = "user"
	CauseTimeout   Cause = "timeout"
	CausePressure  Cause = "pressure"
	CauseShutdown  Cause = "shutdown"
	CauseRequest   Cause = "request"
	CauseTimer     Cause = "timer"
	CauseCrash     Cause = "crash"
	CauseRetention Cause = "retention"
)

// Refusal returns the error that a command, file call or port request gets, or nil when it may
// wake the sandbox.
func (s Sandbox) Refusal() error {
	switch {
	case s.State == Expired:
		return Errorf(Gone, "sandbox %s has expired: bring it back with `torpor recover %[1]s`", s.ID)
	case s.Hold == HoldRuntime:
		return Errorf(Asleep, "sandbox %s has used up its max runtime: run `torpor extend %[1]s --by 1h` or `torpor resume %[1]s`", s.ID)
	case s.Hold == HoldPause && s.Timeout.NoAutoResume:
		return Errorf(Asleep, "sandbox %s is paused and auto-resume is off: connect to it, or run `torpor resume %[1]s`", s.ID)
	}
	return nil
}
