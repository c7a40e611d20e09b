package sandbox

import (
	"context"
	"time"
)

// Event records one change to a sandbox. Events outlive it.
type Event struct {
	// Seq orders all events, and is set by the store.
	Seq       int64
	Time      time.Time
	SandboxID string
	Team      string
	Type      EventType
	// From and To are equal when the state did not change.
	From, To State
	Cause    Cause
	Duration time.Duration
	// Error is empty when the change succeeded.
	Error  string
	Detail string
	// Key is the id of the API key that acted, if one did.
	Key string
}

// EventType says what happened.
type EventType string

// The event types.
const (
	EventCreate     EventType = "create"
	EventPause      EventType = "pause"
	EventWake       EventType = "wake"
	EventHibernate  EventType = "hibernate"
	EventExpire     EventType = "expire"
	EventRecover    EventType = "recover"
	EventDelete     EventType = "delete"
	EventDeleteSoon EventType = "delete-soon"
	EventMemoryLost EventType = "memory-lost"
	EventAdopt      EventType = "adopt"
	EventUpdate     EventType = "update"
	EventSnapshot   EventType = "snapshot"
	EventRollback   EventType = "rollback"
	EventFork       EventType = "fork"
	EventHook       EventType = "hook"
	EventArchive    EventType = "archive"
	EventMove       EventType = "move"
	EventVolume     EventType = "volume"
)

// NewEvent describes a change from one record to the next that began at start.
func NewEvent(ctx context.Context, kind EventType, from, to Sandbox, cause Cause, start time.Time) Event {
	now := time.Now()
	return Event{
		Time: now, SandboxID: to.ID, Team: to.Team, Type: kind, From: from.State, To: to.State,
		Cause: cause, Duration: now.Sub(start), Key: ActorOf(ctx).KeyID,
	}
}
